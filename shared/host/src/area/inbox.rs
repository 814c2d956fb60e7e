//! Letters and settlements that wait for the next run, and the facts that they become.

use std::collections::BTreeMap;

use hushnet_base::{CloseReason, LinkId, NetAction};
use hushnet_proto::{CloseCode, Delivered, Reception, server_message};
use hushnet_protocol::codec::encode_bounce;
use hushnet_sim::{BounceReason, MessageFact, MessageState, OUTBOX};

use super::{AreaMessagesInput, AreaOutput, messages::IncomingEnvelope};

/// Letters that one run takes: 20,000 a second. A link that brings more is closed, and its
/// sender starts again from its oldest letter.
const ENVELOPES: usize = 1024;

#[derive(Default)]
pub(super) struct Inbox {
    envelopes: Vec<IncomingEnvelope>,
    /// By number: why the letter goes back to the game, unless it has arrived.
    settled: BTreeMap<u64, Option<BounceReason>>,
    /// The links that it takes letters from, each with the last that has gone into a run.
    links: BTreeMap<LinkId, u64>,
    /// Why no tick runs, if so.
    halted: Option<BounceReason>,
}

fn hang_up(link: LinkId, reason: &str) -> AreaOutput {
    AreaOutput::AreaMessages(AreaMessagesInput::Close(
        link,
        CloseReason::new(CloseCode::Stale, reason),
    ))
}

fn reception(link: LinkId, refusal: Option<BounceReason>, taken: u64) -> AreaOutput {
    let refusal = refusal.map(|reason| encode_bounce(reason).into());
    let message = server_message::Kind::Reception(Reception { refusal, taken });
    AreaOutput::Net(NetAction::to_client(link, message))
}

impl Inbox {
    /// Tells a new link whether it may send letters.
    pub fn greet(&mut self, link: LinkId) -> AreaOutput {
        if self.halted.is_none() {
            self.links.insert(link, 0);
        }
        reception(link, self.halted, 0)
    }

    pub fn forget(&mut self, link: LinkId) {
        self.links.remove(&link);
    }

    /// While no tick runs, a traveller would be nowhere. So the letters that wait are dropped, and
    /// their senders are told how far they have got. None of these links is ever read again, since
    /// letters that their senders have taken back may still be on their way.
    pub fn halt(&mut self, reason: Option<BounceReason>) -> Vec<AreaOutput> {
        self.halted = reason;
        if reason.is_none() {
            return Vec::new();
        }
        self.envelopes.clear();
        let links = std::mem::take(&mut self.links).into_iter();
        links.map(|(link, taken)| reception(link, reason, taken)).collect()
    }

    /// Returns the answer to a letter for which there is no room.
    pub fn receive(&mut self, envelope: IncomingEnvelope) -> Option<AreaOutput> {
        self.links.get(&envelope.link)?;
        if self.envelopes.len() >= ENVELOPES {
            self.forget(envelope.link);
            return Some(hang_up(envelope.link, "too many letters"));
        }
        self.envelopes.push(envelope);
        None
    }

    pub fn settle(&mut self, number: u64, bounce: Option<BounceReason>) {
        self.settled.entry(number).or_insert(bounce);
    }

    /// The facts for a tick, and the answers that may go out once it is released.
    pub fn open(
        &mut self,
        post: &MessageState,
        mut free_seats: usize,
    ) -> (Vec<MessageFact>, Vec<AreaOutput>) {
        let settled = std::mem::take(&mut self.settled).into_iter();
        let settled =
            settled.filter(|(number, _)| post.outbox().iter().any(|p| p.number == *number));
        let settlement = |(number, bounce)| MessageFact::Settled { number, bounce };
        let (mut facts, mut replies): (Vec<_>, _) = (settled.map(settlement).collect(), Vec::new());
        let (mut cursors, mut delivered) = (BTreeMap::new(), BTreeMap::new());
        let mut outbox_room = OUTBOX.saturating_sub(post.outbox().len());
        for IncomingEnvelope { link, parcel, creation_id, after } in self.envelopes.drain(..) {
            let source = (parcel.area.clone(), creation_id);
            let cursor =
                cursors.entry(source).or_insert_with(|| post.cursor(&parcel.area, creation_id));
            if after > *cursor {
                self.links.remove(&link);
                replies.push(hang_up(link, "a letter is missing"));
                continue;
            }
            if parcel.number > *cursor {
                *cursor = parcel.number;
                // A letter that cannot be sent back is taken: its traveller then queues here.
                let wants_seat = parcel.traveller.is_some() && !parcel.returned;
                let refused = wants_seat && free_seats == 0 && outbox_room > 0;
                free_seats = free_seats.saturating_sub(wants_seat.into());
                outbox_room -= usize::from(refused);
                facts.push(MessageFact::Arrived { parcel, creation_id, refused });
            }
            self.links.entry(link).and_modify(|taken| *taken = *cursor);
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
