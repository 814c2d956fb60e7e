//! Measures the bare cost of sending one packet, as a lower bound for a server's cost.

use std::{io::IoSlice, time::Duration};

use anyhow::Result;
use rustix::{
    net::{MMsgHdr, SendAncillaryBuffer, SendFlags, SocketAddrAny, sendmmsg},
    time::{ClockId, clock_gettime},
};

use crate::network::bind;

const BATCH: usize = 64;
/// About a second of the arcade's feed.
const PACKET_BYTES: usize = 512;

/// The CPU time that this thread has used.
pub(crate) fn thread_time() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default()
}

/// The sender's CPU time per packet of `sendmmsg` on loopback, in microseconds. The same thread
/// reads the packets between batches, so the figure includes no wake-up of a receiver.
pub(crate) fn sendmmsg_micros(batches: usize) -> Result<f64> {
    let (sender, receiver) = (bind()?, bind()?);
    let (address, packet) = (SocketAddrAny::from(receiver.local_addr()?), [0; PACKET_BYTES]);
    let (contents, mut spent, mut sent) = ([IoSlice::new(&packet)], Duration::ZERO, 0);
    for _ in 0..batches {
        let mut controls: [_; BATCH] = std::array::from_fn(|_| SendAncillaryBuffer::default());
        let mut messages =
            controls.each_mut().map(|control| MMsgHdr::new_with_addr(&address, &contents, control));
        let before = thread_time();
        let count = sendmmsg(&sender, &mut messages, SendFlags::empty())?;
        spent += thread_time() - before;
        sent += count;
        (0..count).try_for_each(|_| receiver.recv(&mut [0; PACKET_BYTES]).map(drop))?;
    }
    Ok(spent.as_secs_f64() * 1e6 / sent as f64)
}

/// The same for a bare send, which is one `sendto` of 100 bytes.
pub(crate) fn bare_send_micros(batches: usize) -> Result<f64> {
    let (sender, receiver) = (bind()?, bind()?);
    let (address, mut packet, mut spent) = (receiver.local_addr()?, [0; 100], Duration::ZERO);
    for _ in 0..batches {
        let before = thread_time();
        (0..BATCH).try_for_each(|_| sender.send_to(&packet, address).map(drop))?;
        spent += thread_time() - before;
        (0..BATCH).try_for_each(|_| receiver.recv(&mut packet).map(drop))?;
    }
    Ok(spent.as_secs_f64() * 1e6 / (batches * BATCH) as f64)
}
