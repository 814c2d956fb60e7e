//! Microbenchmarks. Run them with `cargo bench --package hushnet-bench`.
#![allow(missing_docs, reason = "criterion's macros make the items")]

use anyhow::Result;
use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use hushnet_bench::parts::{QUERIES, correction, flush, queries, snapshot};

/// Times an operation that handles `elements` elements in each run.
fn time<T>(
    criterion: &mut Criterion,
    name: &str,
    elements: usize,
    operation: Result<impl FnMut() -> Result<T>>,
) {
    let (mut operation, mut group) =
        (operation.expect("the operation is built"), criterion.benchmark_group(name));
    group.throughput(Throughput::Elements(elements as u64));
    group.bench_function(elements.to_string(), |timer| {
        timer.iter(|| operation().expect("the operation runs"))
    });
}

fn parts(criterion: &mut Criterion) {
    time(criterion, "record queries", QUERIES, queries());
    for entities in [1000, 100_000] {
        time(criterion, "check a correction", entities, correction(entities, false));
        time(criterion, "roll back", entities, correction(entities, true));
        time(criterion, "snapshot and hash", entities, snapshot(entities));
    }
    time(criterion, "encode the feed", 1, flush(1));
    for watchers in [1000, 10_000] {
        time(criterion, "fan out", watchers, flush(watchers));
    }
}

criterion_group!(benches, parts);
criterion_main!(benches);
