//! The hello, which is a link's first message.

use hushnet_base::{ClientId, limits::PROTOCOL};
use hushnet_proto::{ClientMessage, CloseCode, Hello, client_message::Kind};
use hushnet_protocol::admission::admit;
use prost::Message;

#[test]
fn another_protocol_is_refused_with_both_numbers() {
    let hello = Kind::Hello(Hello { protocol: 1, ..Hello::default() });
    let message = ClientMessage { kind: Some(hello) }.encode_to_vec().into();
    let close_reason = admit(message, ClientId::from_key_hash(&[1; 32]), false).err().unwrap();
    assert_eq!(close_reason.code, CloseCode::Incompatible);
    assert!(close_reason.reason.contains(&format!("protocol {PROTOCOL}")), "{close_reason:?}");
    assert!(close_reason.reason.ends_with('1'), "{close_reason:?}");
}
