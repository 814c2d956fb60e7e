//! The POSTs of a watcher that reads segments: for its pass, its voices and its presence.

use std::time::Duration;

use bytes::Bytes;
use hushnet_base::{CloseReason, HttpRequest, Moment, Rng, earliest};
use hushnet_proto::{Credential, CrowdInput, Hello, Pass, Post, Presence, Voices, hello::Purpose};
use hushnet_protocol::{
    add_cheers,
    segments::{NO_PASS, Sample},
};
use prost::Message;

use super::RequestKind;

/// The longest wait before a watcher's first round of the sample. The wait lets the count rise
/// before all of a sudden crowd has drawn with the odds of a small one.
const FIRST_ROUND: Duration = Duration::from_secs(2);
/// The mean wait before a pass is asked for again, after a failure.
const PASS_RETRY: Duration = Duration::from_secs(2);
/// The most POSTs of voices that are open at once. Each waits for its receipts.
const MAX_OPEN: u32 = 4;

pub(super) struct Posts {
    credential: Credential,
    pass: Option<String>,
    /// When to ask for a pass. It is `None` with no ticket, and while a request is open.
    pass_at: Option<Moment>,
    has_ticket: bool,
    /// Whether this reader counts as a watcher. A replay's does not.
    is_counted: bool,
    /// When the next round of the sample starts.
    round_at: Option<Moment>,
    unsent: Voices,
    open: u32,
    rng: Rng,
}

impl Posts {
    pub fn new(seed: u64, credential: Credential, is_counted: bool) -> Self {
        Self {
            credential,
            pass: None,
            pass_at: None,
            has_ticket: false,
            is_counted,
            round_at: None,
            unsent: Voices::default(),
            open: 0,
            rng: Rng::new(seed),
        }
    }

    pub fn set_ticket(&mut self, now: Moment, ticket: &str) {
        self.has_ticket = !ticket.is_empty();
        self.pass_at = self.has_ticket.then_some(now);
    }

    /// What goes into the feed's URLs, or `None` until a ticket has bought it.
    pub fn pass(&self) -> Option<&str> {
        if self.has_ticket { self.pass.as_deref() } else { Some(NO_PASS) }
    }

    pub fn drop_pass(&mut self, now: Moment) {
        self.pass = None;
        self.pass_at = self.pass_at.map(|at| at.min(now));
    }

    pub fn take_pass(&mut self, now: Moment, body: Bytes) -> Result<(), CloseReason> {
        let is_plain = |pass: &Pass| {
            !pass.secret.is_empty() && pass.secret.bytes().all(|byte| byte.is_ascii_alphanumeric())
        };
        let pass = Pass::decode(body).ok().filter(is_plain);
        let pass = pass.ok_or_else(|| CloseReason::refused("the pass cannot be read"))?;
        self.pass_at = Some(now + Duration::from_millis(pass.renew_in_ms.into()));
        self.pass = Some(pass.secret);
        Ok(())
    }

    pub fn note_answered(&mut self) {
        self.open = self.open.saturating_sub(1);
    }

    /// Notes a failed POST. Voices are not sent again here, because the session repeats its votes.
    pub fn note_failure(&mut self, now: Moment, kind: RequestKind) {
        if kind == RequestKind::Pass {
            self.pass_at = Some(now + self.about(PASS_RETRY));
        } else {
            self.note_answered();
        }
    }

    /// Adds to the voices of the next POST.
    pub fn add(&mut self, new: CrowdInput) {
        let unsent = self.unsent.crowd_input.get_or_insert_default();
        add_cheers(&mut unsent.cheers, &new.cheers);
        unsent.pointer = new.pointer.or(unsent.pointer);
        unsent.ballots.retain(|old| new.ballots.iter().all(|ballot| ballot.poll != old.poll));
        unsent.ballots.extend(new.ballots);
    }

    pub fn deadline(&self) -> Option<Moment> {
        earliest([self.pass_at, self.round_at])
    }

    /// A random time from half of `mean` to one and a half times it.
    fn about(&mut self, mean: Duration) -> Duration {
        mean * (500 + self.rng.below(1000) as u32) / 1000
    }

    /// The POST that is due, if any. `audience` is `None` until the feed has given it.
    pub fn poll(
        &mut self,
        now: Moment,
        hello: &Hello,
        audience: Option<u32>,
    ) -> Option<(RequestKind, HttpRequest)> {
        if let Some(audience) = audience.filter(|_| self.is_counted) {
            self.draw_for_sample(now, audience);
        }
        let (kind, name, voices) = if self.pass_at.take_if(|at| *at <= now).is_some() {
            (RequestKind::Pass, "pass", Voices::default())
        } else if self.unsent != Voices::default() && self.open < MAX_OPEN {
            self.open += 1;
            (RequestKind::Voices, "voices", std::mem::take(&mut self.unsent))
        } else {
            return None;
        };
        let hello =
            Hello { purpose: Some(Purpose::Voices(voices)), trace: String::new(), ..hello.clone() };
        let post = Post { credential: Some(self.credential.clone()), hello: Some(hello) };
        let body = Some(post.encode_to_vec().into());
        Some((kind, HttpRequest { path: format!("feed/{name}"), body }))
    }

    fn draw_for_sample(&mut self, now: Moment, audience: u32) {
        match self.round_at {
            None => self.round_at = Some(now + FIRST_ROUND * self.rng.below(1000) as u32 / 1000),
            Some(at) if at <= now => {
                let Sample { weight, round } = Sample::of(audience);
                let lasts = self.about(round);
                self.round_at = Some(now + lasts);
                let presence = Presence { weight, lasts_ms: lasts.as_millis() as u32 };
                self.unsent.presence = (self.rng.below(weight.into()) == 0).then_some(presence);
            }
            Some(_) => {}
        }
    }
}
