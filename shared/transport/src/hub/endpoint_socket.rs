//! Presents the hub's socket to quinn's own endpoint.

use std::{
    fmt,
    io::{self, IoSliceMut},
    net::SocketAddr,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::BytesMut;
use parking_lot::Mutex;
use quinn::{
    AsyncUdpSocket, UdpPoller,
    udp::{RecvMeta, Transmit},
};
use tokio::sync::mpsc;

use super::Hub;

/// How many packets may wait for the endpoint. Further ones are dropped, as a full receive buffer
/// would drop them.
const QUEUED_PACKETS: usize = 4096;

pub(super) type Packet = (RecvMeta, BytesMut);

pub(super) struct EndpointSocket {
    hub: Arc<Hub>,
    packets: Mutex<mpsc::Receiver<Packet>>,
}

impl EndpointSocket {
    /// Also returns the sender through which the socket thread passes packets to the endpoint.
    pub fn new(hub: Arc<Hub>) -> (Arc<Self>, mpsc::Sender<Packet>) {
        let (sender, packets) = mpsc::channel(QUEUED_PACKETS);
        (Arc::new(Self { hub, packets: Mutex::new(packets) }), sender)
    }
}

impl fmt::Debug for EndpointSocket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Passage").finish_non_exhaustive()
    }
}

impl AsyncUdpSocket for EndpointSocket {
    fn create_io_poller(self: Arc<Self>) -> Pin<Box<dyn UdpPoller>> {
        Box::pin(AlwaysWritable)
    }

    /// Drops the packet if the send buffer is full. Congestion control then slows its connection.
    fn try_send(&self, transmit: &Transmit<'_>) -> io::Result<()> {
        drop(self.hub.0.send_udp(transmit));
        Ok(())
    }

    fn poll_recv(
        &self,
        cx: &mut Context<'_>,
        buffers: &mut [IoSliceMut<'_>],
        metas: &mut [RecvMeta],
    ) -> Poll<io::Result<usize>> {
        let packet = ready!(self.packets.lock().poll_recv(cx));
        let (meta, packet) = packet.ok_or(io::ErrorKind::BrokenPipe)?;
        let len = packet.len().min(buffers[0].len());
        buffers[0][..len].copy_from_slice(&packet[..len]);
        metas[0] = RecvMeta { len, stride: len, ..meta };
        Poll::Ready(Ok(1))
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.hub.address()
    }

    fn max_transmit_segments(&self) -> usize {
        self.hub.0.udp.max_gso_segments()
    }
}

#[derive(Debug)]
struct AlwaysWritable;

impl UdpPoller for AlwaysWritable {
    fn poll_writable(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
