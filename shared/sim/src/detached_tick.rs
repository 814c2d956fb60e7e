//! A copy of a tick's context that borrows nothing.

use std::sync::Arc;

use hushnet_base::{PlayerId, Rng};

use crate::{
    Crowd, Drawn, FactOf, Game, MessageState, Requests, Roster, Setup, Tick, TickReports,
    area_messages::Delivery, query_log::QueryLog, tick_view::TickView,
};

/// A [`Tick`] that owns its data, for an engine that can only hold `'static` values, such as an ECS.
///
/// Get one from [`Tick::detach`]. What is asked, emitted and sent through it counts once it is given
/// to [`Tick::adopt`]. If it is dropped instead, none of that has happened.
pub struct DetachedTick<G: Game> {
    number: u64,
    rate: u32,
    roster: Roster<G::Input>,
    guesses: Vec<(PlayerId, G::Input)>,
    events: Vec<FactOf<G>>,
    default_input: G::Input,
    rng: Rng,
    log: QueryLog<G::Input>,
    crowd_log: QueryLog<Crowd>,
    message_state: Arc<MessageState>,
    inbox: Vec<Delivery>,
    effects: Vec<G::Effect>,
    setup: Setup,
    requests: Arc<Requests>,
    drawn: Vec<Drawn>,
    reports: TickReports,
}

impl<G: Game> DetachedTick<G> {
    /// The context, with all its methods.
    pub fn cx(&mut self) -> Tick<'_, G> {
        let Self { roster, guesses, events, default_input, .. } = self;
        Tick {
            number: self.number,
            rate: self.rate,
            view: TickView { roster, guesses, events, default_input },
            rng: &mut self.rng,
            log: &mut self.log,
            crowd_log: &mut self.crowd_log,
            message_state: &mut self.message_state,
            inbox: &self.inbox,
            effects: &mut self.effects,
            setup: &self.setup,
            requests: &mut self.requests,
            drawn: &self.drawn,
            reports: &mut self.reports,
        }
    }
}

impl<G: Game> Tick<'_, G> {
    /// Copies this context into a value that borrows nothing.
    pub fn detach(&self) -> DetachedTick<G> {
        DetachedTick {
            number: self.number,
            rate: self.rate,
            roster: self.view.roster.clone(),
            guesses: self.view.guesses.to_vec(),
            events: self.view.events.to_vec(),
            default_input: G::Input::default(),
            rng: self.rng.clone(),
            log: QueryLog::default(),
            crowd_log: QueryLog::default(),
            message_state: self.message_state.clone(),
            inbox: self.inbox.to_vec(),
            effects: self.effects.clone(),
            setup: self.setup.clone(),
            requests: self.requests.clone(),
            drawn: self.drawn.to_vec(),
            reports: self.reports.clone(),
        }
    }

    /// Continues from a detached copy. Its random numbers, effects, messages, requests and reports
    /// replace this context's, so do not use both at the same time.
    ///
    /// # Panics
    ///
    /// If the copy is of a tick with another number.
    pub fn adopt(&mut self, detached: DetachedTick<G>) {
        assert_eq!(detached.number, self.number, "the detached context is of another tick");
        self.log.append(detached.log);
        self.crowd_log.append(detached.crowd_log);
        *self.rng = detached.rng;
        *self.message_state = detached.message_state;
        *self.effects = detached.effects;
        *self.requests = detached.requests;
        *self.reports = detached.reports;
    }
}
