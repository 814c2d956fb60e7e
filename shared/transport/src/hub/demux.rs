//! Separates native clients' packets from all others, by their connection ids.

use std::sync::Arc;

use quinn::{ConnectionId, ConnectionIdGenerator, EndpointConfig};
use quinn_proto::HashedConnectionIdGenerator as Ids;
use ring::hmac;

use crate::random_number;

/// The start of a native client's initial connection id. A client without it is still served, but
/// by quinn's own endpoint, which costs more.
const NATIVE_PREFIX: &[u8; 8] = b"hushnet\0";
/// The bit of a packet's first byte that marks a QUIC long header.
const LONG_HEADER: u8 = 0x80;
/// The offset in a long header of the destination connection id's length.
const ID_LENGTH_AT: usize = 5;

/// A random initial destination connection id that identifies the client as native.
pub(crate) fn initial_connection_id() -> ConnectionId {
    let random = [random_number().to_le_bytes(), random_number().to_le_bytes()].concat();
    ConnectionId::new(&[NATIVE_PREFIX, &random[..12]].concat())
}

/// Recognizes which of the socket's two endpoints issued a connection id. Each endpoint signs its
/// ids with a key of its own.
pub(super) struct Demux {
    native: Ids,
    other: Ids,
}

impl Demux {
    /// Also returns the configurations of the native endpoint and of the other one, in that order.
    ///
    /// All their keys are derived from `secret`. A server that restarts with the same secret
    /// recognizes the ids of its old connections, and answers their packets with a stateless reset
    /// (RFC 9000, section 10.3). So its players redial at once, and do not wait for a timeout.
    pub fn new(secret: &hmac::Key) -> (Self, EndpointConfig, EndpointConfig) {
        let derive = |purpose: &str| hmac::sign(secret, purpose.as_bytes());
        let [native, other] = ["native ids", "other ids"].map(|purpose| {
            u64::from_le_bytes(*derive(purpose).as_ref().first_chunk().expect("a tag has 32 bytes"))
        });
        let reset_key = Arc::new(hmac::Key::new(hmac::HMAC_SHA256, derive("resets").as_ref()));
        let config = |key: u64| {
            let mut config = EndpointConfig::new(reset_key.clone());
            config.cid_generator(move || Box::new(Ids::from_key(key)));
            config
        };
        let demux = Self { native: Ids::from_key(native), other: Ids::from_key(other) };
        (demux, config(native), config(other))
    }

    pub fn is_native(&self, packet: &[u8]) -> bool {
        let is_issued_by = |ids: &Ids, id: &[u8]| {
            id.len() == ids.cid_len() && ids.validate(&ConnectionId::new(id)).is_ok()
        };
        if packet.first().is_some_and(|first| first & LONG_HEADER == 0) {
            // A stateless reset has no valid id, so every short-header packet that is not the other
            // endpoint's counts as native.
            return !packet
                .get(1..=self.other.cid_len())
                .is_some_and(|id| is_issued_by(&self.other, id));
        }
        let rest = packet.get(ID_LENGTH_AT..).and_then(<[u8]>::split_first);
        let id = rest.and_then(|(&length, rest)| rest.get(..length.into()));
        id.is_some_and(|id| id.starts_with(NATIVE_PREFIX) || is_issued_by(&self.native, id))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn demux() -> Demux {
        Demux::new(&hmac::Key::new(hmac::HMAC_SHA256, b"secret")).0
    }

    fn long(id: &[u8]) -> Vec<u8> {
        [&[0xc0, 0, 0, 0, 1, id.len() as u8], id, &[0; 30]].concat()
    }

    fn short(id: &[u8]) -> Vec<u8> {
        [&[0x40], id, &[0; 30]].concat()
    }

    #[test]
    fn a_packet_goes_to_the_endpoint_that_made_its_id() {
        let mut demux = demux();
        let (native, other) = (demux.native.generate_cid(), demux.other.generate_cid());
        for packet in [long(&initial_connection_id()), long(&native), short(&native)] {
            assert!(demux.is_native(&packet), "{packet:?}");
        }
        for packet in [long(&[7; 8]), long(&[7; 255]), long(&other), short(&other)] {
            assert!(!demux.is_native(&packet), "{packet:?}");
        }
    }

    #[test]
    fn a_first_packet_that_ends_within_its_id_is_not_native() {
        let (demux, packet) = (demux(), long(&initial_connection_id()));
        let shortest = (0..packet.len()).find(|&length| demux.is_native(&packet[..length]));
        assert_eq!(shortest, Some(ID_LENGTH_AT + 1 + initial_connection_id().len()));
    }
}
