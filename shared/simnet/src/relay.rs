//! A simulated relay, with one feed for each area that its clients have asked for.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use hushnet_base::{
    AreaId, Moment, StateMachine, earliest,
    inline::{InlineActor, run_until_idle},
};
use hushnet_host::relay::{self, Audience, Fanout, FanoutInput, RelaySettings, Router, Uplink};
use hushnet_sim::Game;

use crate::{
    Scenario, Who,
    network::{Arrival, Network},
    server_links::{Environment, LinkEvent, Owner, ServerLinks},
};

struct Feed {
    game: String,
    area: AreaId,
    uplink: InlineActor<Uplink>,
    fanout: InlineActor<Fanout>,
    router: Router,
}

pub(crate) struct Relay {
    links: ServerLinks,
    upstream: String,
    pub draining: bool,
    audience: Arc<Audience>,
    feeds: BTreeMap<Owner, Feed>,
    last_owner: Owner,
    seed: u64,
}

impl Relay {
    pub fn new(node: usize, scenario: &Scenario, who: Who, seed: u64) -> Self {
        let RelaySettings { segment_length, rewind, .. } = scenario.relay_settings;
        Self {
            links: ServerLinks::new(node, scenario.rights.clone()),
            upstream: scenario.entry_of(who).to_string(),
            draining: false,
            audience: Audience::new(RelaySettings {
                segment_length,
                rewind,
                ..RelaySettings::default()
            })
            .into(),
            feeds: BTreeMap::new(),
            last_owner: 0,
            seed,
        }
    }

    /// Returns the owner id of an area's feed, and subscribes to the area if there is no feed yet.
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

    pub fn handle_arrival(&mut self, time: Duration, arrival: Arrival, net: &mut Network) {
        match self.links.handle_arrival(time, arrival, net) {
            Some(LinkEvent::Request(link, request)) => {
                match relay::admit(&request, &self.upstream, self.draining) {
                    Ok(()) => {
                        let owner = self.feed_for(&request.game, &request.area);
                        relay::open(
                            &self.feeds[&owner].router.fanout,
                            link,
                            self.links.admit(link, owner).0,
                        );
                    }
                    Err(close_reason) => self.links.close(time, link, close_reason, net),
                }
            }
            Some(LinkEvent::Dialled(owner, link, event)) => {
                self.feeds[&owner].router.dialled(link, event)
            }
            Some(LinkEvent::Event(owner, _, link, event)) => {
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

    /// Runs the state machines until all are idle, and drops each feed that upstream has refused.
    /// Returns the earliest deadline.
    pub fn settle<G: Game>(
        &mut self,
        now: Moment,
        order: u64,
        env: &mut Environment<'_, G>,
    ) -> Option<Moment> {
        self.feeds.retain(|&owner, feed| {
            run_until_idle(2, order, |index| {
                let turn = if index == 0 { feed.uplink.turn(now) } else { feed.fanout.turn(now) };
                turn.deliver(|output| {
                    if let Some(io) = feed.router.route(output) {
                        self.links.execute(owner, io, env);
                    }
                })
            });
            let refusal = feed.uplink.machine.refusal();
            refusal
                .inspect(|close_reason| {
                    self.links.clear(env.time, Some(owner), close_reason, env.net)
                })
                .is_none()
        });
        self.links.departures.clear();
        let feeds = self.feeds.values();
        earliest(feeds.flat_map(|feed| {
            [feed.uplink.machine.poll_timeout(), feed.fanout.machine.poll_timeout()]
        }))
    }
}
