//! The HTTP/3 side of a link over WebTransport. Once the session is open, the server's socket thread
//! serves it as it does a native link.

use std::sync::Arc;

use bytes::Buf;
use hushnet_base::CloseReason;
use hushnet_transport::{
    BrowserHandler, BrowserSession, Fingerprint, Pipe, browser_framing::decode_close_reason,
};
use quinn_proto::{Connection, Dir, ReadError, StreamId};
use rustls::sign::CertifiedKey;
use web_transport_proto::{
    Capsule, ConnectError, ConnectRequest, ConnectResponse, Frame, Settings, VarInt,
};

use crate::{
    certificates::{Certificates, now},
    secret,
};

/// The most bytes of a session's request, and of all that follows it on its stream.
const REQUEST_BYTES: usize = 8 << 10;

#[derive(Debug)]
pub(crate) struct WebTransport(pub Arc<Certificates>);

impl BrowserHandler for WebTransport {
    fn certificate(&self) -> Arc<CertifiedKey> {
        self.0.certificate(now())
    }

    fn new_session(&self) -> Box<dyn BrowserSession> {
        Box::<Session>::default()
    }

    fn key_of(&self, secret: &[u8]) -> Result<Fingerprint, CloseReason> {
        secret::key_of(secret)
    }
}

/// The browser's own settings are not read. They could only say that it has no WebTransport, and
/// then it makes no request.
#[derive(Default)]
struct Session {
    has_sent_settings: bool,
    request: Option<StreamId>,
    is_accepted: bool,
    /// What has arrived on the request's stream and has not been used.
    unread: Vec<u8>,
    /// The link's ordered stream, and what has arrived of its header.
    ordered: Option<(StreamId, Vec<u8>)>,
}

/// Appends what has arrived on a stream to `bytes`, until that has `most`.
fn read(
    quic: &mut Connection,
    id: StreamId,
    bytes: &mut Vec<u8>,
    most: usize,
) -> Result<(), CloseReason> {
    let mut stream = quic.recv_stream(id);
    let mut chunks = stream.read(true).map_err(|_| Pipe::lost())?;
    while bytes.len() < most {
        match chunks.next(most - bytes.len()) {
            Ok(Some(chunk)) => bytes.extend_from_slice(&chunk.bytes),
            Err(ReadError::Blocked) => break,
            Ok(None) | Err(ReadError::Reset(_)) => return Err(Pipe::lost()),
        }
    }
    Ok(())
}

/// Writes a few bytes at the start of a stream, for which any browser's window has room.
fn write(quic: &mut Connection, id: Option<StreamId>, bytes: &[u8]) -> Result<(), CloseReason> {
    let is_written = id.is_some_and(|id| quic.send_stream(id).write(bytes) == Ok(bytes.len()));
    is_written.then_some(()).ok_or_else(|| CloseReason::refused("HTTP/3 has no room to start"))
}

impl Session {
    fn read_request_stream(&mut self, quic: &mut Connection) -> Result<(), CloseReason> {
        let Some(id) = self.request else { return Ok(()) };
        read(quic, id, &mut self.unread, REQUEST_BYTES)?;
        let is_full = self.unread.len() == REQUEST_BYTES;
        if is_full { Err(CloseReason::refused("a session's request is too large")) } else { Ok(()) }
    }

    /// Answers the request, once it has arrived in full.
    fn accept(&mut self, quic: &mut Connection) -> Result<(), CloseReason> {
        self.request = self.request.or_else(|| quic.streams().accept(Dir::Bi));
        self.read_request_stream(quic)?;
        let Some((_, _, rest)) = next_frame(&self.unread) else { return Ok(()) };
        let mut response = Vec::new();
        ConnectRequest::decode(&mut &self.unread[..])
            .and_then(|_| ConnectResponse::OK.encode(&mut response))
            .map_err(|cause: ConnectError| CloseReason::refused(cause))?;
        (self.unread, self.is_accepted) = (rest.to_vec(), true);
        write(quic, self.request, &response)
    }

    /// The reason in the browser's closing capsule, if that has arrived.
    fn close_reason(&self) -> Option<CloseReason> {
        let (mut frames, mut data) = (&self.unread[..], Vec::new());
        while let Some((kind, payload, rest)) = next_frame(frames) {
            data.extend(payload.iter().filter(|_| kind == Frame::DATA));
            frames = rest;
        }
        let mut capsules = &data[..];
        loop {
            match Capsule::decode(&mut capsules).ok()? {
                Capsule::CloseWebTransportSession { code, reason } => {
                    return Some(decode_close_reason(code, &reason));
                }
                Capsule::Grease { .. } | Capsule::Unknown { .. } => {}
            }
        }
    }
}

/// The kind and the payload of the first HTTP/3 frame, if it is complete, and the bytes after it.
fn next_frame(mut bytes: &[u8]) -> Option<(Frame, &[u8], &[u8])> {
    let (kind, length) = Frame::read(&mut bytes).map(|(kind, it)| (kind, it.remaining())).ok()?;
    let (payload, rest) = bytes.split_at(length);
    Some((kind, payload, rest))
}

impl BrowserSession for Session {
    fn poll_open(&mut self, quic: &mut Connection) -> Result<Option<StreamId>, CloseReason> {
        if !std::mem::replace(&mut self.has_sent_settings, true) {
            let (mut settings, mut bytes) = (Settings::default(), Vec::new());
            settings.enable_webtransport(1);
            settings.encode(&mut bytes);
            let control = quic.streams().open(Dir::Uni);
            write(quic, control, &bytes)?;
        }
        if !self.is_accepted {
            self.accept(quic)?;
        }
        if self.is_accepted && self.ordered.is_none() {
            self.ordered = quic.streams().accept(Dir::Bi).map(|id| (id, Vec::new()));
        }
        let Some((id, header)) = &mut self.ordered else { return Ok(None) };
        // The header is read a byte at a time, because the link's first message follows it.
        loop {
            let mut bytes = &header[..];
            if let (Ok(kind), Ok(session)) = (Frame::decode(&mut bytes), VarInt::decode(&mut bytes))
            {
                let is_valid = kind == Frame::WEBTRANSPORT && session.into_inner() == 0;
                let invalid = || CloseReason::refused("a stream is not one of the session's");
                return is_valid.then_some(Some(*id)).ok_or_else(invalid);
            }
            let length = header.len();
            read(quic, *id, header, length + 1)?;
            if header.len() == length {
                return Ok(None);
            }
        }
    }

    fn poll_close(&mut self, quic: &mut Connection) -> Option<CloseReason> {
        let length = self.unread.len();
        let end = self.read_request_stream(quic).err();
        (self.unread.len() > length).then(|| self.close_reason()).flatten().or(end)
    }
}
