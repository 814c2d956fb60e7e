//! The TCP connection under a WebSocket, with or without TLS.
//!
//! A write goes straight to the system. Each layer in between would be one more piece of memory that
//! has left the CPU's cache since the watcher's last turn.

use std::{
    io::{self, Read, Write},
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use hushnet_admin::Connection;
use hyper::upgrade::Upgraded;
use hyper_util::{rt::TokioIo, server::conn::auto::upgrade::downcast};
use rustls::ServerConnection;
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
};
use tokio_rustls::server::TlsStream;

/// Pings go out only with messages. On a link that is sent none, the system finds a vanished client.
const KEEPALIVE_AFTER: Duration = Duration::from_secs(120);

pub(super) struct Stream {
    tcp: TcpStream,
    tls: Option<Box<ServerConnection>>,
}

/// A socket whose reads and writes fail with `WouldBlock` instead of waiting. The task of `cx` is woken
/// once they may succeed.
struct Polled<'a, 'b> {
    tcp: &'a mut TcpStream,
    cx: Option<&'a mut Context<'b>>,
}

fn or_would_block<T>(outcome: Poll<io::Result<T>>) -> io::Result<T> {
    match outcome {
        Poll::Ready(outcome) => outcome,
        Poll::Pending => Err(io::ErrorKind::WouldBlock.into()),
    }
}

impl Read for Polled<'_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (cx, mut buffer) =
            (self.cx.as_mut().ok_or(io::ErrorKind::WouldBlock)?, ReadBuf::new(buffer));
        or_would_block(Pin::new(&mut *self.tcp).poll_read(cx, &mut buffer))?;
        Ok(buffer.filled().len())
    }
}

impl Write for Polled<'_, '_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.cx {
            Some(cx) => or_would_block(Pin::new(&mut *self.tcp).poll_write(cx, bytes)),
            None => SockRef::from(&*self.tcp).send(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Stream {
    /// Takes over an upgraded connection, on the current runtime. Also returns the bytes that were
    /// read beyond its request.
    pub fn of(upgraded: Upgraded) -> Option<(Self, Bytes)> {
        let (connection, tls, unread) = match downcast::<TokioIo<Connection>>(upgraded) {
            Ok(plain) => (plain.io.into_inner(), None, plain.read_buf),
            Err(upgraded) => {
                let encrypted = downcast::<TokioIo<TlsStream<Connection>>>(upgraded).ok()?;
                let (connection, tls) = encrypted.io.into_inner().into_inner();
                (connection, Some(tls.into()), encrypted.read_buf)
            }
        };
        let tcp = TcpStream::from_std(connection.release()?).ok()?;
        SockRef::from(&tcp)
            .set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE_AFTER))
            .ok()?;
        Some((Self { tcp, tls }, unread))
    }

    pub fn read(&mut self, cx: &mut Context<'_>, buffer: &mut [u8]) -> io::Result<usize> {
        let socket = &mut Polled { tcp: &mut self.tcp, cx: Some(cx) };
        let Some(tls) = &mut self.tls else { return socket.read(buffer) };
        while tls.wants_read() && tls.read_tls(socket)? > 0 {
            tls.process_new_packets().map_err(io::Error::other)?;
        }
        tls.reader().read(buffer)
    }

    /// Writes some of the bytes, after all earlier ones. With none, it only sends the earlier ones.
    /// With `cx`, its task is woken once the socket has room again.
    pub fn write(&mut self, cx: Option<&mut Context<'_>>, bytes: &[u8]) -> io::Result<usize> {
        let socket = &mut Polled { tcp: &mut self.tcp, cx };
        match &mut self.tls {
            None if bytes.is_empty() => Ok(0),
            None => socket.write(bytes),
            Some(tls) => {
                while tls.wants_write() {
                    tls.write_tls(socket)?;
                }
                tls.writer().write(bytes)
            }
        }
    }
}
