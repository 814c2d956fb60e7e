//! The functions that JavaScript calls. Rust owns both buffers, so no raw pointer is dereferenced
//! here.
#![allow(unsafe_code, reason = "an export needs a fixed name; there is no unsafe block")]

use std::{cell::RefCell, panic};

thread_local! {
    static REQUEST: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
    static REPLY: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// Stores a reply, and returns its address. The reply starts with the length of the first part, as
/// four little-endian bytes.
fn reply(parts: &[&[u8]]) -> *const u8 {
    REPLY.with_borrow_mut(|reply| {
        reply.clear();
        reply.extend((parts[0].len() as u32).to_le_bytes());
        for part in parts {
            reply.extend_from_slice(part);
        }
        reply.as_ptr()
    })
}

/// Allocates the buffer for the next request, which is JSON followed by any payload bytes.
#[unsafe(no_mangle)]
extern "C" fn hushnet_reserve(length: usize) -> *mut u8 {
    REQUEST.with_borrow_mut(|request| {
        *request = vec![0; length];
        request.as_mut_ptr()
    })
}

/// Handles the request. The reply is the length of its JSON, the JSON, and the payloads to send.
#[unsafe(no_mangle)]
extern "C" fn hushnet_call(json_length: usize) -> *const u8 {
    let request = REQUEST.take();
    let (json, bytes) = request.split_at(json_length);
    let (json, bytes) = crate::answer(json, bytes);
    reply(&[&json, &bytes])
}

/// After a trap, returns the panic's message, preceded by its length.
#[unsafe(no_mangle)]
extern "C" fn hushnet_panic() -> *const u8 {
    REPLY.with_borrow(|reply| reply.as_ptr())
}

pub(crate) fn capture_panics() {
    reply(&[b"the module has trapped"]);
    panic::set_hook(Box::new(|panic| _ = reply(&[panic.to_string().as_bytes()])));
}
