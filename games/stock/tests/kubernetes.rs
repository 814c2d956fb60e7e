//! The manifests and the image, on a real control plane. These run only if `HUSHNET_CLUSTER` is set.
//!
//! They are a binary of their own, and take turns, because each starts an API server and a dozen
//! other processes. No test asserts a speed.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "these tests do I/O")]

use std::sync::{Mutex, MutexGuard, PoisonError};

use hushnet_e2e::kubernetes::{
    Show, check_manifests, move_watchers, play_locally, serve_from_image,
};

fn turn() -> Option<MutexGuard<'static, ()>> {
    static TURN: Mutex<()> = Mutex::new(());
    hushnet_e2e::binary::use_binary(env!("CARGO_BIN_EXE_hushnet"));
    std::env::var_os("HUSHNET_CLUSTER").map(|_| TURN.lock().unwrap_or_else(PoisonError::into_inner))
}

#[test]
fn every_overlay_applies_and_needs_no_more_than_its_host_ports_and_its_rights() {
    let Some(_turn) = turn() else { return };
    let expected = ["area 4872", "area 4872", "relay 4873", "relay 4873"];
    assert_eq!(
        check_manifests().unwrap(),
        expected.map(|port| format!("overlays/production {port}"))
    );
}

#[test]
fn a_show_loses_nothing_to_any_one_fault_and_says_what_it_loses_to_two() {
    let Some(_turn) = turn() else { return };
    let mut show = Show::open(2, 20).unwrap();
    show.keep_through_failover().unwrap();
    show.kill_host().unwrap();
    show.freeze_host().unwrap();
    show.lose_api(300).unwrap();
    show.roll().unwrap();
    show.audit().unwrap();
    let ((from, to), _) = show.lose_both().unwrap();
    assert!(from < to);
}

#[test]
fn watchers_miss_no_tick_when_one_relay_drains_and_another_is_killed() {
    let Some(_turn) = turn() else { return };
    move_watchers(40).unwrap();
}

#[test]
fn the_local_overlay_takes_the_load_test_and_loses_nothing_with_no_standby() {
    let Some(_turn) = turn() else { return };
    play_locally().unwrap();
}

#[test]
fn the_image_serves_an_event_as_a_user_other_than_root() {
    let Some(_turn) = turn() else { return };
    assert_eq!(serve_from_image().unwrap().0, 65532);
}
