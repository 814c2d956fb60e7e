//! Letters and settlements that wait for the next run, and the facts that they become.

use std::collections::BTreeMap;

use hushnet_proto::{CloseCode, Delivered, server_message};
use hushnet_sim::{OUTBOX, Parcel, Post, PostFact};

use super::{Mail, OfficeMail};
use crate::{Closure, LinkId, NetAction};

/// Letters that one run takes: 20,000 a second. A link that brings more is closed, and its
/// sender starts again from its oldest letter.
const LETTERS: usize = 1024;

/// A letter that has come over a link.
#[derive(Debug)]
pub struct Incoming {
    pub(super) link: LinkId,
    pub(super) parcel: Parcel,
    pub(super) birth: u64,
    /// The number of the letter that must have arrived first.
    pub(super) after: u64,
}

#[derive(Default)]
pub(super) struct Inbox {
    letters: Vec<Incoming>,
    /// By number: whether the letter is undeliverable.
    settled: BTreeMap<u64, bool>,
}

fn hang_up(link: LinkId, reason: &str) -> Mail {
    Mail::Office(OfficeMail::Close(link, Closure::new(CloseCode::Full, reason)))
}

impl Inbox {
    /// Returns the answer to a letter for which there is no room.
    pub fn receive(&mut self, letter: Incoming) -> Option<Mail> {
        if self.letters.len() >= LETTERS {
            return Some(hang_up(letter.link, "too many letters"));
        }
        self.letters.push(letter);
        None
    }

    pub fn settle(&mut self, number: u64, undeliverable: bool) {
        self.settled.entry(number).or_insert(undeliverable);
    }

    /// The facts for a tick, and the answers that may go out once it is released.
    pub fn open(&mut self, post: &Post, mut free_seats: usize) -> (Vec<PostFact>, Vec<Mail>) {
        let settled = std::mem::take(&mut self.settled).into_iter();
        let settled =
            settled.filter(|(number, _)| post.outbox().iter().any(|p| p.number == *number));
        let settlement = |(number, undeliverable)| PostFact::Settled { number, undeliverable };
        let (mut facts, mut replies): (Vec<_>, _) = (settled.map(settlement).collect(), Vec::new());
        let (mut cursors, mut delivered) = (BTreeMap::new(), BTreeMap::new());
        let mut outbox_room = OUTBOX.saturating_sub(post.outbox().len());
        for Incoming { link, parcel, birth, after } in self.letters.drain(..) {
            let source = (parcel.area.clone(), birth);
            let cursor = cursors.entry(source).or_insert_with(|| post.cursor(&parcel.area, birth));
            if after > *cursor {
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
                facts.push(PostFact::Arrived { parcel, birth, refused });
            }
            delivered.insert(link, *cursor);
        }
        replies.extend(delivered.into_iter().map(|(link, number)| {
            Mail::Net(NetAction::to_client(
                link,
                server_message::Kind::Delivered(Delivered { number }),
            ))
        }));
        (facts, replies)
    }
}
