//! Tests the manifests and the image on a real control plane.
//!
//! These tests have their own binary and run one at a time, because each starts an API server and a
//! dozen other processes. No test asserts a speed.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "these tests do I/O")]

use std::sync::{Mutex, MutexGuard, PoisonError};

use hushnet_e2e::kubernetes::{
    LiveEvent, check_manifests, move_watchers, play_locally, serve_from_image,
};

fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    hushnet_e2e::binary::use_binary(env!("CARGO_BIN_EXE_hushnet-under-test"));
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

#[test]
#[ignore = "needs root, kube-apiserver, etcd, kubectl, weed and buildah"]
fn every_overlay_applies_and_needs_no_more_than_its_host_ports_and_its_rights() {
    let _turn = turn();
    let expected = ["area 4872", "relay 4873"];
    assert_eq!(check_manifests().unwrap(), expected.map(|port| format!("overlays/large {port}")));
}

#[test]
#[ignore = "needs root, kube-apiserver, etcd, kubectl, weed and buildah"]
fn a_show_loses_nothing_to_any_one_fault_and_says_what_it_loses_to_two() {
    let _turn = turn();
    let mut event = LiveEvent::open("large", 2, 20).unwrap();
    event.check_controls_survive_failover().unwrap();
    event.fail_behind_ingress(10).unwrap();
    event.freeze_host().unwrap();
    event.lose_api(300).unwrap();
    event.rolling_restart().unwrap();
    event.audit().unwrap();
    let ((from, to), _) = event.lose_both().unwrap();
    assert!(from < to);
}

#[test]
#[ignore = "needs root, kube-apiserver, etcd, kubectl, weed and buildah"]
fn watchers_miss_no_tick_when_one_relay_drains_and_another_is_killed() {
    let _turn = turn();
    move_watchers(40).unwrap();
}

#[test]
#[ignore = "needs root, kube-apiserver, etcd, kubectl, weed and buildah"]
fn the_local_overlay_takes_the_load_test_and_loses_nothing_with_no_standby() {
    let _turn = turn();
    play_locally().unwrap();
}

#[test]
#[ignore = "needs root, kube-apiserver, etcd, kubectl, weed and buildah"]
fn the_image_serves_an_event_as_a_user_other_than_root() {
    let _turn = turn();
    assert_eq!(serve_from_image().unwrap().0, 65532);
}

#[test]
#[ignore = "needs root, kube-apiserver, etcd, kubectl, weed and the example backend's packages"]
fn the_backend_gets_each_result_once_across_a_failover() {
    let _turn = turn();
    hushnet_e2e::shows::results_across_failover().unwrap();
}

#[test]
#[ignore = "needs root, kube-apiserver, etcd, kubectl, weed and buildah"]
fn a_rolling_upgrade_migrates_a_running_area() {
    let _turn = turn();
    hushnet_e2e::shows::upgrade_cluster().unwrap();
}
