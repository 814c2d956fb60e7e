//! An ICMP message about one packet must not stop a socket from receiving the next.

use std::{io, net::UdpSocket};

use hushnet_transport::{receive_from, skip_receive_errors};

use crate::{PATIENCE, eventually};

#[test]
fn the_errors_that_windows_reports_for_single_packets_are_skipped() {
    // WSAENETRESET, WSAECONNRESET, WSAEHOSTUNREACH and WSAEMSGSIZE.
    let errors = || [10052, 10054, 10065, 10040].map(io::Error::from_raw_os_error).map(Err);
    let mut outcomes = errors().into_iter().chain([Ok("packet")]).chain(errors());
    let mut receive = || outcomes.next().unwrap_or(Err(io::ErrorKind::WouldBlock.into()));
    assert_eq!(skip_receive_errors(&mut receive).unwrap(), "packet");
    assert_eq!(skip_receive_errors(&mut receive).unwrap_err().kind(), io::ErrorKind::WouldBlock);

    let lasting = skip_receive_errors::<()>(|| Err(io::ErrorKind::NetworkDown.into()));
    assert_eq!(lasting.unwrap_err().kind(), io::ErrorKind::NetworkDown);
}

/// Linux reports ICMP messages too, on a connected socket such as that of a mesh's tunnel.
#[test]
fn a_socket_receives_on_after_a_real_icmp_message() {
    let [socket, other, elsewhere] = [(); 3].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
    let [address, others] = [&socket, &other].map(|socket| socket.local_addr().unwrap());
    socket.connect(others).unwrap();
    socket.set_nonblocking(true).unwrap();
    other.send_to(b"packet", address).unwrap();
    // Connected elsewhere, the other socket keeps its port but answers with "port unreachable".
    other.connect(elsewhere.local_addr().unwrap()).unwrap();
    eventually(|| socket.send(b"lost").ok().and(socket.take_error().unwrap()));
    socket.send(b"lost").unwrap();

    let received = hushnet_runtime::wait(async move {
        let socket = tokio::net::UdpSocket::from_std(socket).unwrap();
        tokio::time::timeout(PATIENCE, receive_from(&socket, &mut [0; 16])).await
    });
    assert_eq!(received.unwrap(), (b"packet".len(), others));
}
