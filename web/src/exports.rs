//! What JavaScript calls. Both buffers stay Rust's, so no pointer is ever followed here.
#![allow(unsafe_code, reason = "an export needs a fixed name; there is no unsafe block")]

use std::{cell::RefCell, panic};

thread_local! {
    static REQUEST: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
    static REPLY: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// Keeps a reply, after its length as four little-endian bytes.
fn reply(parts: &[&[u8]]) -> *const u8 {
    REPLY.with_borrow_mut(|reply| {
        reply.clear();
        reply.extend((parts[0].len() as u32).to_le_bytes());
        parts.iter().for_each(|part| reply.extend_from_slice(part));
        reply.as_ptr()
    })
}

/// Where to write the next request: JSON, and then any bytes.
#[unsafe(no_mangle)]
extern "C" fn hushnet_reserve(length: usize) -> *mut u8 {
    REQUEST.with_borrow_mut(|request| {
        *request = vec![0; length];
        request.as_mut_ptr()
    })
}

/// Answers it with the length of some JSON, that JSON, and the bytes that it names.
#[unsafe(no_mangle)]
extern "C" fn hushnet_call(json_length: usize) -> *const u8 {
    let request = REQUEST.take();
    let (json, bytes) = request.split_at(json_length);
    let (json, bytes) = crate::answer(json, bytes);
    reply(&[&json, &bytes])
}

/// After a trap: the length of the panic's message, and the message.
#[unsafe(no_mangle)]
extern "C" fn hushnet_panic() -> *const u8 {
    REPLY.with_borrow(|reply| reply.as_ptr())
}

pub(crate) fn keep_panics() {
    reply(&[b"the module has trapped"]);
    panic::set_hook(Box::new(|panic| _ = reply(&[panic.to_string().as_bytes()])));
}
