//! Replaces `cluster.rs` in a build without the `cluster` feature.

use std::net::IpAddr;

use hushnet_area::Cluster;

use crate::{
    args::{Area, Listen},
    process::{Failure, Outcome},
};

const MISSING: &str = "--kubernetes needs a build with hushnet's feature `cluster`";

pub(crate) fn address_of_node(_: &str, _: &str, _: &Listen) -> Outcome<IpAddr> {
    Err(Failure::usage(MISSING))
}

pub(crate) fn join(_: &str, _: &Area) -> Outcome<Cluster> {
    Err(Failure::usage(MISSING))
}
