//! A link's first message.

use hushnet_proto::{ClientMessage, CloseCode, Hello, client_message::Kind};
use hushnet_sync::{
    admission::{ClientId, admit},
    limits::PROTOCOL,
};
use prost::Message;

#[test]
fn another_protocol_is_refused_with_both_numbers() {
    let hello = Kind::Hello(Hello { protocol: 1, ..Hello::default() });
    let message = ClientMessage { kind: Some(hello) }.encode_to_vec().into();
    let closure = admit(message, ClientId::from_key_hash(&[1; 32]), false).err().unwrap();
    assert_eq!(closure.code, CloseCode::Incompatible);
    assert!(closure.reason.contains(&format!("protocol {PROTOCOL}")), "{closure:?}");
    assert!(closure.reason.ends_with('1'), "{closure:?}");
}
