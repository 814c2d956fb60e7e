//! A client that sends well-formed messages which the stock client never would.

use std::time::Duration;

use hushnet_base::{AreaId, Channel, ClientId, CloseReason, LinkId, NetAction, NetEvent, Rng};
use hushnet_proto::{
    Ballot, CloseCode, CrowdInput, Delta, Entry, Mismatch, Ping, Play, SeatRequest, ServerMessage,
    StartRequest, Watch, client_message::Kind, entry, hello::Purpose, server_message,
};
use hushnet_protocol::admission::hello;
use prost::Message;

use crate::network::{Arrival, Network};

/// A misbehaving client. It has one link at a time, and occasionally closes it and dials again.
pub(crate) struct Rogue {
    node: usize,
    identity: ClientId,
    game: &'static str,
    area: AreaId,
    rng: Rng,
    last_link: u64,
    link: Option<RogueLink>,
    redirect: Option<Redirect>,
    /// The area's incarnation, from the last welcome.
    incarnation: u64,
    /// The approximate tick at the last welcome.
    tick: u64,
}

/// Where a server has told the rogue to dial next.
struct Redirect {
    address: String,
    /// Whether the redirected link was for playing rather than watching.
    plays: bool,
}

struct RogueLink {
    id: LinkId,
    plays: bool,
    is_open: bool,
    entries: u64,
}

impl Rogue {
    pub fn new(
        (node, identity): (usize, ClientId),
        game: &'static str,
        area: AreaId,
        seed: u64,
    ) -> Self {
        Self {
            node,
            identity,
            game,
            area,
            rng: Rng::new(seed),
            last_link: 0,
            link: None,
            redirect: None,
            incarnation: 0,
            tick: 0,
        }
    }

    /// Picks a tick that is likely to be wrong: zero, the maximum, or one within 300 of the last
    /// welcome, which is often rounded down to a checkpoint.
    fn random_tick(&mut self) -> u64 {
        let near = (self.tick + self.rng.below(600)).saturating_sub(300);
        [0, near, near / 60 * 60, near / 60 * 60, u64::MAX][self.rng.below(5) as usize]
    }

    fn maybe_random_tick(&mut self) -> Option<u64> {
        self.rng.chance(2, 3).then(|| self.random_tick())
    }

    pub fn handle_arrival(&mut self, time: Duration, arrival: Arrival, net: &mut Network) {
        let (Arrival::Opened(id) | Arrival::Event(id, _) | Arrival::Accepted(id, _)) = arrival;
        let Some(link) = self.link.as_mut().filter(|link| link.id == id) else { return };
        match arrival {
            Arrival::Opened(_) => {
                link.is_open = true;
                let plays = link.plays;
                let anchor = self.maybe_random_tick();
                let purpose = if plays {
                    let slots =
                        Vec::from_iter(self.rng.chance(1, 3).then(|| self.rng.below(10) as u32));
                    let following = slots.clone();
                    let chosen_at_ms = self.random_tick();
                    Purpose::Play(Play {
                        slots,
                        following,
                        anchor,
                        chosen_at_ms,
                        ..Play::default()
                    })
                } else {
                    let resume_tick = self.maybe_random_tick();
                    let incarnation = self.incarnation;
                    Purpose::Watch(Watch { resume_tick, incarnation, anchor, checks_tickets: true })
                };
                net.act(time, self.node, hello(id, self.game, &self.area, purpose));
            }
            Arrival::Event(_, NetEvent::Closed(close_reason)) => {
                let plays = link.plays;
                self.redirect = close_reason.address.map(|address| Redirect { address, plays });
                self.link = None;
            }
            Arrival::Event(_, NetEvent::Received(Channel::Stream, bytes)) => {
                let kind = ServerMessage::decode(bytes).ok().and_then(|message| message.kind);
                if let Some(server_message::Kind::Welcome(welcome)) = kind {
                    self.incarnation = welcome.lineage.last().map_or(0, |start| start.id);
                    let rate = welcome.rules.unwrap_or_default().tick_rate;
                    self.tick =
                        (welcome.clock.max(0) as u64 / 1_000_000).saturating_mul(rate.into());
                }
            }
            _ => {}
        }
    }

    /// Takes one random action, if any. This is called once per frame.
    pub fn act(&mut self, time: Duration, net: &mut Network) {
        if self.link.is_none() {
            self.last_link += 1;
            let id = LinkId(self.last_link);
            let (address, plays) = self.redirect.take().map(|to| (to.address, to.plays)).unzip();
            let plays = plays.unwrap_or_else(|| self.rng.chance(2, 3));
            self.link = Some(RogueLink { id, plays, is_open: false, entries: 0 });
            return net.dial(time, (self.node, id), address, Some(self.identity));
        }
        if self.rng.chance(1, 200) {
            return self.quit(time, net);
        }
        let tick = self.random_tick();
        let anchor = self.maybe_random_tick();
        let bits = self.rng.bits();
        let choice = self.rng.below(40);
        let Some(link) = self.link.as_mut().filter(|link| link.is_open) else { return };
        let kind = match choice {
            0 | 1 => Kind::Mismatch(Mismatch { tick, hash: bits, trace: String::new() }),
            2 => {
                let ballots = vec![Ballot {
                    voter: bits,
                    poll: tick / 100,
                    choice: bits as u32 % 5,
                    choices: 0,
                    network: 0,
                }];
                Kind::CrowdInput(CrowdInput {
                    cheers: vec![0; (bits % 12) as usize],
                    ballots,
                    ..CrowdInput::default()
                })
            }
            3..8 if link.plays => Kind::Ping(Ping { sent: bits, anchor, ..Ping::default() }),
            8 if link.plays => {
                link.entries += 1;
                let request = SeatRequest {
                    slot: 0,
                    wanted: bits.is_multiple_of(3),
                    follows: bits.is_multiple_of(2),
                };
                let entries = vec![Entry { kind: Some(entry::Kind::Seat(request)) }];
                Kind::Delta(Delta {
                    first_id: link.entries,
                    entries,
                    ack: tick,
                    ..Delta::default()
                })
            }
            9 if link.plays => Kind::StartRequest(StartRequest { anchor: tick }),
            _ => return,
        };
        net.act(time, self.node, NetAction::to_server(link.id, kind));
    }

    pub fn quit(&mut self, time: Duration, net: &mut Network) {
        if let Some(link) = self.link.take() {
            let close_reason = CloseReason::new(CloseCode::Done, "the client has left");
            net.act(time, self.node, NetAction::Close(link.id, close_reason));
        }
    }
}
