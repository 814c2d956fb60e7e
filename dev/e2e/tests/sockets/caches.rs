//! The feed and the page over HTTP, at small sizes.

use std::time::Duration;

use hushnet_e2e::{binary::figure, cdn};

use crate::{
    cluster::prepare,
    errors::assert_fails,
    process::{address, serve, start},
};

#[test]
#[ignore = "needs varnish"]
fn varnish_asks_the_origin_once_for_many_watchers() {
    let _data = prepare();
    let run = cdn::through_varnish(60, 6, "--segment-length 2s").unwrap();
    // Without a cache there would be 30 requests a second.
    assert!(run.requests_per_second < 10.0, "{}", run.requests_per_second);
    assert!(figure(&run.report, "checkpoints_verified").unwrap() > 0.0, "{}", run.report);
}

#[test]
#[ignore = "needs nginx"]
fn watchers_on_every_transport_vote_with_nginx_before_the_server() {
    let _data = prepare();
    let report = cdn::through_nginx(50, 3, "http,websocket,webtransport,quic,http").unwrap();
    assert!(figure(&report, "checkpoints_verified").unwrap() > 0.0, "{report}");
}

#[test]
#[ignore = "needs varnish"]
fn no_stale_object_is_served_after_a_restart_that_lost_state() {
    let _data = prepare();
    cdn::lost_state().unwrap();
}

#[test]
#[ignore = "needs varnish"]
fn the_feed_needs_a_ticket_and_a_ban_ends_it() {
    let _data = prepare();
    cdn::tickets(Duration::from_secs(3)).unwrap();
}

#[test]
fn no_url_gives_a_tick_before_the_broadcast_delay() {
    let _data = prepare();
    cdn::delay().unwrap();
}

#[test]
fn made_up_urls_give_nothing_and_create_nothing() {
    let _data = prepare();
    cdn::made_up_urls(120).unwrap();
}

#[test]
#[ignore = "needs Rust for wasm"]
fn many_page_loads_at_once_end_whole() {
    let _data = prepare();
    assert!(cdn::page_loads(300, 1).unwrap().1 >= 300);
}

#[test]
fn a_wrong_cache_is_named() {
    let data = prepare();
    for (flags, words) in [
        ("--cdn https://example.org/feed/", "must not end in /feed"),
        ("--segment-length 20s", "--segment-length"),
    ] {
        assert_fails(&format!("serve --in-memory {flags}"), 2, words);
    }
    let (_server, url) = serve(data.path(), "--http 127.0.0.1:0");
    let cdn = format!("http://{}/wrong", address(data.path(), "http"));
    let call = format!(
        "loadtest {url} --json --players 0 --watchers 2 --simulating 0 --seconds 1 --transport quic,http --cdn {cdn}"
    );
    let output = start(&call).output();
    assert!(!output.status.success() && format!("{output:?}").contains(&cdn), "{output:?}");
}
