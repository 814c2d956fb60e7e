//! Every mistake gets one line that names its cause.

use std::{fs, net::UdpSocket};

use crate::process::{serve, start};

#[track_caller]
pub fn assert_fails(arguments: &str, code: i32, words: &str) {
    let output = start(arguments).output();
    let text = String::from_utf8(output.stderr).unwrap();
    assert_eq!((output.status.code(), text.lines().count()), (Some(code), 1), "{text}");
    assert!(text.starts_with("error: ") && text.contains(words), "{text}");
}

fn url_with(digit: &str, address: &str) -> String {
    format!("hushnet://{}@{address}/main", digit.repeat(64))
}

#[test]
fn a_wrong_call_exits_2() {
    for (arguments, words) in [
        ("demo --wachers 3", "--watchers"),
        ("demo --players many", "--players"),
        ("demo --game chess", "arcade"),
        ("demo --rtt 1h", "round trip"),
        ("dance", "dance"),
        ("play", "<URL>"),
        ("play http://localhost", "hushnet://FINGERPRINT@HOST:PORT/AREA"),
        ("watch hushnet://abc@127.0.0.1:1/main", "64 hexadecimal digits"),
        (&format!("watch {}", url_with("a", "127.0.0.1:99999")), "port"),
        ("serve --in-memory --listen 127.0.0.1:0 --seats 0", "seats"),
        ("serve --in-memory --data event", "cannot be used with"),
        ("serve --in-memory --listen 4870", "like localhost:4870"),
        ("serve --in-memory --http http://localhost:8080", "like localhost:4870"),
        ("ticket issue a --key k --seats 9", "--seats"),
        ("ticket issue a --key k --seats 2", "--seats needs play"),
        ("admin nodes --fingerprint abc", "64 hexadecimal digits"),
        (&format!("admin nodes --at {}", url_with("a", "127.0.0.1:1")), "--fingerprint"),
        ("simulate --loss 5", "like 5%"),
        ("simulate --fault melt:p0@1s", "not a fault"),
        ("simulate --fault cut:p9@1s", "p9"),
        ("directory --listen 127.0.0.1:0", "--data or --key"),
        ("relay --upstream 127.0.0.1:1", "--key"),
        ("area --key k --directory 127.0.0.1:1 --shard 2/2", "like 0/2"),
        ("serve --in-memory --listen 127.0.0.1:0 --broadcast-delay 1h", "broadcast delay"),
        ("serve --in-memory --listen 0.0.0.0:0", "--ticket-keys or --open-to-all"),
        ("serve --in-memory --listen 127.0.0.1:0 --admin 0.0.0.0:0", "needs a token"),
        (
            "serve --in-memory --listen 127.0.0.1:0 --admin 127.0.0.1:0 --admin-token abc",
            "at least 16",
        ),
        (&format!("watch {} --ticket abc", url_with("a", "127.0.0.1:1")), "a ticket must be a JWT"),
        (&format!("loadtest {} --watchers 5 --voters 6", url_with("a", "127.0.0.1:1")), "--voters"),
    ] {
        assert_fails(arguments, 2, words);
    }
}

#[test]
fn a_wrong_fingerprint_or_area_is_named() {
    let data = tempfile::tempdir().unwrap();
    let (_server, url) = serve(data.path(), "");
    let (fingerprint, address) = url["hushnet://".len()..].split_once('@').unwrap();
    let wrong = url_with("0", address.trim_end_matches("/main"));
    assert_fails(&format!("watch {wrong}"), 1, &format!("has the fingerprint {fingerprint}"));
    assert_fails(&format!("play {url}x"), 1, "no area named mainx");
}

#[test]
fn a_port_that_is_in_use_or_silent_is_named() {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    let address = socket.local_addr().unwrap().to_string();
    assert_fails(
        &format!("serve --in-memory --listen {address}"),
        1,
        &format!("cannot listen on {address}"),
    );
    assert_fails(
        &format!("watch {}", url_with("a", &address)),
        1,
        &format!("cannot reach {address}"),
    );
}

#[test]
fn a_damaged_key_file_is_named_and_kept() {
    let data = tempfile::tempdir().unwrap();
    let key = data.path().join("key");
    fs::write(&key, "not a key").unwrap();
    let call = format!("serve --listen 127.0.0.1:0 --data {}", data.path().display());
    assert_fails(&call, 1, "key: it is not a private key");
    assert_eq!(fs::read(key).unwrap(), b"not a key");
}

#[test]
fn a_failed_check_exits_1() {
    assert_fails("simulate --seconds 1 --loss 100% --json", 1, "converged");
}
