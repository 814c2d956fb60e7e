//! How a fan-out serves the links that each carry one HTTP request.

use std::time::Duration;

use hushnet_base::{ClientId, CloseReason, LinkId, Moment, NetAction, NetEvent, earliest};
use hushnet_proto::{CloseCode, Receipts, Voices, server_message};

use super::Fanout;
use crate::relay::{RelayOutput, origin::Contents};

/// How long a POST waits for its receipts. A voter repeats its ballot a little sooner, so one of its
/// requests is open whenever the receipt comes.
const POST_TIMEOUT: Duration = Duration::from_millis(4500);
/// How long after a request a relay keeps following the area. A cache spreads its requests over all
/// relays, so each gets only a few.
const LINGER: Duration = Duration::from_secs(120);

impl Fanout {
    /// Whether the area has had a request over HTTP lately.
    pub fn is_requested(&self, now: Moment) -> bool {
        self.requested_at.is_some_and(|at| now < at + LINGER)
    }

    pub(super) fn handle_post(
        &mut self,
        now: Moment,
        link: LinkId,
        client: ClientId,
        voices: Voices,
    ) {
        self.requested_at = Some(now);
        self.posts.insert(link, now + POST_TIMEOUT);
        if let Some(presence) = voices.presence {
            let network = self.vote_aggregator.limits.get(&link).map_or(0, |limit| limit.network);
            let audience = self.audience_count.audience(self.watchers.len());
            self.audience_count.sampled.add(now, (client, network), presence, audience);
        }
        let has_ballots = voices.crowd_input.as_ref().is_some_and(|it| !it.ballots.is_empty());
        let add =
            |crowd_input| self.vote_aggregator.add_from_client(now, link, client, crowd_input);
        let refusal = voices.crowd_input.and_then(add);
        let nothing =
            || NetAction::to_client(link, server_message::Kind::Receipts(Receipts::default()));
        self.out.extend(refusal.or((!has_ballots).then(nothing)).map(RelayOutput::Net));
    }

    /// Handles an event on a link that is no subscriber's.
    pub(super) fn handle_request_link(&mut self, link: LinkId, event: NetEvent) {
        match event {
            NetEvent::Closed(_) => self.close(link, None),
            NetEvent::Received(..) if self.posts.contains_key(&link) => {
                self.close(link, Some(CloseReason::refused("nothing may follow a POST")));
            }
            _ => {}
        }
    }

    pub(super) fn serve_requests(&mut self, now: Moment, audience: u32) {
        let contents = self.source.as_ref().map(|source| Contents {
            source,
            is_current: !self.is_source_lost,
            history: &self.history,
            setup: &self.setup,
            audience,
            segment_length: self.audience.settings.segment_length,
        });
        self.out
            .extend(self.origin.serve(now, contents.as_ref()).into_iter().map(RelayOutput::Net));
        while let Some((&link, _)) = self.posts.first_key_value().filter(|(_, at)| **at <= now) {
            self.close(link, Some(CloseReason::new(CloseCode::Done, "no receipt has come")));
        }
    }

    /// Link ids grow with time, so the first POST is the oldest, or very nearly.
    pub(super) fn requests_deadline(&self) -> Option<Moment> {
        earliest([self.origin.deadline(), self.posts.values().next().copied()])
    }
}
