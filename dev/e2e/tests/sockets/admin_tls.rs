//! The admin API beyond loopback. The servers bind all interfaces, and are reached through loopback.

use std::{
    io::{self, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    path::Path,
    thread::{self, JoinHandle},
};

use hushnet_e2e::binary::Process;

use crate::{
    PATIENCE,
    cluster::prepare,
    errors::assert_fails,
    process::{Running, address, serve, start},
};

const TOKEN: &str = "0123456789012345678901234567";
/// An HTTP/2 client's preface, and its first frame: empty settings.
const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";

/// Returns the server, its join URL and its admin address.
fn serve_admin(data: &Path, ip: &str) -> (Running, String, String) {
    let (server, url) = serve(data, &format!("--admin {ip}:0 --admin-token {TOKEN}"));
    (server, url, address(data, "admin").replace("0.0.0.0", "127.0.0.1"))
}

/// Forwards one connection. Returns its own address, and then the first byte that the client sent.
fn eavesdrop(server: &str) -> (String, JoinHandle<u8>) {
    let (listener, server) = (TcpListener::bind("127.0.0.1:0").unwrap(), server.to_owned());
    let address = listener.local_addr().unwrap().to_string();
    let forward = move || {
        let (client, server) = (listener.accept().unwrap().0, TcpStream::connect(server).unwrap());
        let mut first = [0];
        client.peek(&mut first).unwrap();
        thread::scope(|scope| {
            scope.spawn(|| io::copy(&mut &server, &mut &client));
            drop((io::copy(&mut &client, &mut &server), server.shutdown(Shutdown::Both)));
        });
        first[0]
    };
    (address, thread::spawn(forward))
}

/// Whether a server answers plaintext HTTP/2 with its own settings frame.
fn takes_plaintext(address: &str) -> bool {
    let (mut stream, mut head) = (TcpStream::connect(address).unwrap(), [0; 9]);
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(PREFACE).unwrap();
    stream.read_exact(&mut head).is_ok() && head[0] == 0 && head[3] == 4
}

#[test]
fn only_a_port_on_loopback_takes_plaintext_and_the_client_never_sends_it() {
    const TLS_HANDSHAKE: u8 = 0x16;
    for (ip, plaintext) in [("0.0.0.0", false), ("127.0.0.1", true)] {
        let data = prepare();
        let (_server, _, admin) = serve_admin(data.path(), ip);
        assert_eq!(takes_plaintext(&admin), plaintext, "{ip}");
        let (tap, first_byte) = eavesdrop(&admin);
        start(&format!("admin --at {tap} --token {TOKEN} nodes")).text();
        assert_eq!(first_byte.join().unwrap(), TLS_HANDSHAKE);
    }
}

#[test]
fn the_client_pins_the_key_by_its_fingerprint_or_a_join_url() {
    let data = prepare();
    let (_server, url, admin) = serve_admin(data.path(), "0.0.0.0");
    let fingerprint = start(&format!("key {}/key", data.path().display())).text();
    // With https:// the client treats loopback like any other host.
    let call = format!("admin --at https://{admin} --token {TOKEN} nodes");
    start(&format!("{call} --fingerprint {fingerprint}")).text();
    start(&format!("{call} HUSHNET_FINGERPRINT={url}")).text();
    assert_fails(&call, 1, "--fingerprint");
    let wrong = format!("{call} --fingerprint {}", "0".repeat(64));
    assert_fails(&wrong, 1, &format!("has the fingerprint {}", fingerprint.trim()));
}

#[test]
#[ignore = "needs grpcurl"]
fn grpcurl_verifies_the_server_with_the_ca_certificate_of_its_key() {
    let data = prepare();
    let ((_server, _, admin), at) = (serve_admin(data.path(), "0.0.0.0"), data.path().display());
    for (key, is_trusted) in [("key", true), ("other", false)] {
        start(&format!("key {at}/{key} --ca-certificate {at}/ca.pem")).text();
        let call = format!("-cacert {at}/ca.pem -authority hushnet {admin} list");
        assert_eq!(Process::tool("grpcurl", &call).unwrap().text().is_ok(), is_trusted, "{key}");
    }
}
