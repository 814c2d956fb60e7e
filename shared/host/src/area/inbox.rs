//! Buffers incoming messages, and the outcomes of outgoing ones, until the next run turns them into
//! facts.

use std::collections::BTreeMap;

use hushnet_base::{CloseReason, LinkId, NetAction};
use hushnet_proto::{CloseCode, Delivered, DeliveryStatus, server_message};
use hushnet_protocol::codec::encode_bounce;
use hushnet_sim::{BounceReason, MessageFact, MessageState, OUTBOX};

use super::{AreaMessagesInput, AreaOutput, messages::IncomingEnvelope};

/// The most messages that one run accepts, which is about 10,000 a second at the default seal
/// interval. A link that exceeds this is closed, and its sender starts again from its oldest
/// unacked message.
const MAX_ENVELOPES: usize = 1024;

#[derive(Default)]
pub(super) struct Inbox {
    envelopes: Vec<IncomingEnvelope>,
    /// The outcomes of outgoing messages, by number: `None` if delivered, or else why it bounced.
    settled: BTreeMap<u64, Option<BounceReason>>,
    /// The links whose messages are accepted, each with the number of its last message that went
    /// into a run.
    links: BTreeMap<LinkId, u64>,
    /// Why the area is halted, if it is.
    halted: Option<BounceReason>,
}

fn close_link(link: LinkId, reason: &str) -> AreaOutput {
    AreaOutput::AreaMessages(AreaMessagesInput::Close(
        link,
        CloseReason::new(CloseCode::Stale, reason),
    ))
}

fn delivery_status(link: LinkId, refusal: Option<BounceReason>, last_accepted: u64) -> AreaOutput {
    let refusal = refusal.map(|reason| encode_bounce(reason).into());
    let message = server_message::Kind::DeliveryStatus(DeliveryStatus { refusal, last_accepted });
    AreaOutput::Net(NetAction::to_client(link, message))
}

impl Inbox {
    /// Registers a new link, and returns the reply that says whether it may send messages.
    pub fn add_link(&mut self, link: LinkId) -> AreaOutput {
        if self.halted.is_none() {
            self.links.insert(link, 0);
        }
        delivery_status(link, self.halted, 0)
    }

    pub fn remove_link(&mut self, link: LinkId) {
        self.links.remove(&link);
    }

    /// Halts the inbox for a reason, or resumes it.
    ///
    /// A player who is handed over to a halted area would be in neither area. So a halt drops the
    /// buffered messages, and tells each sender which of its messages was the last to be accepted.
    /// Those links are never read again, because a message that the sender has since bounced may
    /// still be in flight.
    pub fn halt(&mut self, reason: Option<BounceReason>) -> Vec<AreaOutput> {
        self.halted = reason;
        if reason.is_none() {
            return Vec::new();
        }
        self.envelopes.clear();
        let links = std::mem::take(&mut self.links).into_iter();
        links.map(|(link, last_accepted)| delivery_status(link, reason, last_accepted)).collect()
    }

    /// Buffers a message. If the buffer is full, returns the output that closes the message's link.
    pub fn receive(&mut self, envelope: IncomingEnvelope) -> Option<AreaOutput> {
        self.links.get(&envelope.link)?;
        if self.envelopes.len() >= MAX_ENVELOPES {
            self.remove_link(envelope.link);
            return Some(close_link(envelope.link, "too many messages between areas are waiting"));
        }
        self.envelopes.push(envelope);
        None
    }

    pub fn settle(&mut self, number: u64, bounce: Option<BounceReason>) {
        self.settled.entry(number).or_insert(bounce);
    }

    /// Turns everything that is buffered into facts for the next tick. Also returns the replies to
    /// send once that tick is released.
    pub fn take_facts(
        &mut self,
        message_state: &MessageState,
        mut free_seats: usize,
    ) -> (Vec<MessageFact>, Vec<AreaOutput>) {
        let settled = std::mem::take(&mut self.settled).into_iter();
        let settled = settled
            .filter(|(number, _)| message_state.outbox().iter().any(|sent| sent.number == *number));
        let settlement = |(number, bounce)| MessageFact::Settled { number, bounce };
        let mut facts: Vec<_> = settled.map(settlement).collect();
        let mut replies = Vec::new();
        let mut cursors = BTreeMap::new();
        let mut delivered = BTreeMap::new();
        let mut outbox_room = OUTBOX.saturating_sub(message_state.outbox().len());
        for IncomingEnvelope { link, envelope, creation_id, after } in self.envelopes.drain(..) {
            let source = (envelope.area.clone(), creation_id);
            let cursor = cursors
                .entry(source)
                .or_insert_with(|| message_state.cursor(&envelope.area, creation_id));
            if after > *cursor {
                self.links.remove(&link);
                replies.push(close_link(link, "a message between areas is missing"));
                continue;
            }
            if envelope.number > *cursor {
                *cursor = envelope.number;
                // A refusal needs room in the outbox for the returned message. If there is none,
                // the hand-over is accepted and the player queues here.
                let wants_seat = envelope.traveller.is_some() && !envelope.returned;
                let refused = wants_seat && free_seats == 0 && outbox_room > 0;
                free_seats = free_seats.saturating_sub(wants_seat.into());
                outbox_room -= usize::from(refused);
                facts.push(MessageFact::Arrived { envelope, creation_id, refused });
            }
            self.links.entry(link).and_modify(|last_accepted| *last_accepted = *cursor);
            delivered.insert(link, *cursor);
        }
        replies.extend(delivered.into_iter().map(|(link, number)| {
            AreaOutput::Net(NetAction::to_client(
                link,
                server_message::Kind::Delivered(Delivered { number }),
            ))
        }));
        (facts, replies)
    }
}
