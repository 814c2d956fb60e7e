//! A simulated relay, with a feed for each area that is asked of it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use hushnet_base::{
    AreaId, Moment, StateMachine, earliest,
    inline::{InlineActor, settle},
};
use hushnet_host::relay::{self, Audience, Fanout, FanoutInput, Router, Uplink};
use hushnet_sim::Game;

use crate::{
    Scenario, Who,
    network::{Arrival, Network},
    server_links::{Caller, Outside, Owner, ServerLinks},
};

struct Feed {
    game: String,
    area: AreaId,
    uplink: InlineActor<Uplink>,
    fanout: InlineActor<Fanout>,
    router: Router,
}

pub(crate) struct Relay {
    door: ServerLinks,
    upstream: String,
    pub draining: bool,
    audience: Arc<Audience>,
    feeds: BTreeMap<Owner, Feed>,
    last_owner: Owner,
    seed: u64,
}

impl Relay {
    pub fn new(node: usize, scenario: &Scenario, who: Who, seed: u64) -> Self {
        Self {
            door: ServerLinks::new(node, scenario.rights.clone()),
            upstream: scenario.entry_of(who).to_string(),
            draining: false,
            audience: Arc::default(),
            feeds: BTreeMap::new(),
            last_owner: 0,
            seed,
        }
    }

    fn feed_for(&mut self, game: &str, area: &AreaId) -> Owner {
        let known = self.feeds.iter().find(|(_, feed)| feed.game == game && feed.area == *area);
        if let Some((&owner, _)) = known {
            return owner;
        }
        let (game, area) = (game.to_owned(), area.clone());
        let uplink = InlineActor::new(Uplink::new(
            game.clone(),
            area.clone(),
            self.upstream.clone(),
            self.seed,
        ));
        let fanout = InlineActor::new(Fanout::new(self.audience.clone(), None));
        let router = Router { fanout: fanout.inbox.address(), uplink: uplink.inbox.address() };
        self.last_owner += 1;
        self.feeds.insert(self.last_owner, Feed { game, area, uplink, fanout, router });
        self.last_owner
    }

    pub fn arrive(&mut self, time: Duration, arrival: Arrival, net: &mut Network) {
        match self.door.arrive(time, arrival, net) {
            Some(Caller::Visit(link, visit)) => {
                match relay::admit(&visit, &self.upstream, self.draining) {
                    Ok(()) => {
                        let owner = self.feed_for(&visit.game, &visit.area);
                        relay::open(
                            &self.feeds[&owner].router.fanout,
                            link,
                            self.door.admit(link, owner).0,
                        );
                    }
                    Err(close_reason) => self.door.close(time, link, close_reason, net),
                }
            }
            Some(Caller::Dialled(owner, link, event)) => {
                self.feeds[&owner].router.dialled(link, event)
            }
            Some(Caller::Event(owner, _, link, event)) => {
                self.feeds[&owner].fanout.inbox.post(FanoutInput::Net(link, event));
            }
            None => {}
        }
    }

    pub fn watchers(&self) -> usize {
        self.audience.load().0
    }

    pub fn drain(&mut self) {
        self.draining = true;
        for feed in self.feeds.values() {
            feed.fanout.inbox.post(FanoutInput::Drain(Duration::from_millis(500), Vec::new()));
        }
    }

    /// Runs the parts until all are idle, and says when the next one is due.
    pub fn settle<G: Game>(
        &mut self,
        now: Moment,
        order: u64,
        outside: &mut Outside<'_, G>,
    ) -> Option<Moment> {
        self.feeds.retain(|&owner, feed| {
            settle(2, order, |index| {
                let turn = if index == 0 { feed.uplink.turn(now) } else { feed.fanout.turn(now) };
                turn.deliver(|mail| {
                    if let Some(io) = feed.router.route(mail) {
                        self.door.carry_out(owner, io, outside);
                    }
                })
            });
            let refusal = feed.uplink.part.refusal();
            refusal
                .inspect(|close_reason| {
                    self.door.clear(outside.time, Some(owner), close_reason, outside.net)
                })
                .is_none()
        });
        self.door.departures.clear();
        let feeds = self.feeds.values();
        earliest(
            feeds.flat_map(|feed| {
                [feed.uplink.part.poll_timeout(), feed.fanout.part.poll_timeout()]
            }),
        )
    }
}
