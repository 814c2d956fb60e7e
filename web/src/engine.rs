//! A client of one game, driven by the page's calls.

use std::{cell::RefCell, rc::Rc, time::Duration};

use bytes::Bytes;
use hushnet_base::{CloseReason, Conditions, Error, ErrorKind, Moment, NetEvent, PlayerId, limits};
use hushnet_client::{
    ClientSettings, Frame, Stats,
    hosted::{AreaClient, LinksInput, MultiAreaClient},
};
use hushnet_proto::CloseCode;
use hushnet_sim::{Game, Keys, Tools};
use serde_json::value::{RawValue, to_raw_value};

use crate::{
    Sight, View,
    area_client::InlineAreaClient,
    call::{Call, Intent, key_named},
    net::Net,
    report::Report,
};

pub(crate) fn invalid(cause: impl ToString) -> Error {
    Error::new(ErrorKind::Invalid, cause)
}

fn report<V: View>(
    sight: &Sight<'_, V::Game>,
    stats: Stats,
    view: &mut V,
    move_error: Option<Error>,
) -> Result<Box<RawValue>, Error> {
    to_raw_value(&Report::new(sight, stats, view.view(sight), move_error))
        .map_err(|cause| invalid(format!("the view cannot be encoded as JSON: {cause}")))
}

/// An [`Engine`] with its game type erased.
pub(crate) trait AnyEngine {
    fn call(&mut self, call: Call, bytes: &[u8]) -> Result<Option<Box<RawValue>>, Error>;

    /// Runs everything that is due, and returns the next deadline.
    fn settle(&mut self) -> Option<Moment>;
}

pub(crate) struct Engine<V: View> {
    multi_area: MultiAreaClient<V::Game, InlineAreaClient<V::Game>>,
    net: Rc<RefCell<Net>>,
    view: V,
    /// The replay has a view of its own, since a view remembers its last frame.
    replay_view: V,
    me: PlayerId,
    last: Option<Frame<V::Game>>,
}

impl<V: View> Engine<V> {
    pub fn start(settings: ClientSettings, net: Rc<RefCell<Net>>) -> Box<dyn AnyEngine> {
        let me = settings.client.player(0);
        let home = InlineAreaClient::start(settings.clone(), None, net.clone());
        Box::new(Self {
            multi_area: MultiAreaClient::new(home, settings),
            net,
            view: V::default(),
            replay_view: V::default(),
            me,
            last: None,
        })
    }

    fn deliver(&self, (number, input): (u32, LinksInput)) {
        if let Some(member) = self.multi_area.clients().find(|member| member.number == number) {
            member.deliver(input);
        }
    }

    fn frame(&mut self, intent: Option<Intent>) -> Result<Box<RawValue>, Error> {
        let (keys, input): (Option<Keys>, Option<<V::Game as Game>::Input>) = match intent {
            None => (None, None),
            Some(Intent::Keys(names)) => {
                (Some(names.iter().filter_map(|name| key_named(name)).collect()), None)
            }
            Some(Intent::Input(input)) => {
                let no_input =
                    |cause| invalid(format!("this is not a valid input of the game: {cause}"));
                (None, Some(serde_json::from_value(input).map_err(no_input)?))
            }
        };
        let me = self.me;
        let intent =
            |_, seen: &V::Game| keys.as_ref().map(|keys| seen.intent(me, keys)).or(input.clone());
        let was_moving = self.multi_area.is_moving();
        let (frame, move_error) = match self.multi_area.frame(intent) {
            Err(error) if was_moving && !self.multi_area.is_moving() => {
                (self.multi_area.frame(intent)?, Some(error))
            }
            frame => (frame?, None),
        };
        let Some(frame) = frame else {
            let outage =
                self.multi_area.current().read(|session| session.outage().map(str::to_owned));
            return to_raw_value(&outage).map_err(invalid);
        };
        let neighbours: Vec<_> = self.multi_area.neighbours().into_iter().flatten().collect();
        let sight = Sight::new(&frame, &neighbours, me, self.tick_rate());
        let report = report(&sight, self.multi_area.stats(), &mut self.view, move_error);
        self.multi_area.set_interest(self.view.interest().into_iter().take(limits::INTEREST))?;
        self.last = Some(frame);
        report
    }

    fn tick_rate(&self) -> u32 {
        let rules = self.multi_area.current().read(|session| session.rules()).flatten();
        rules.unwrap_or_default().tick_rate
    }

    fn replay_frame(&mut self, speed: f32) -> Result<Option<Box<RawValue>>, Error> {
        let Some(frame) = self.multi_area.replay_frame(speed)? else { return Ok(None) };
        let sight = Sight::new(&frame, &[], self.me, self.tick_rate());
        report(&sight, self.multi_area.replay_stats(), &mut self.replay_view, None).map(Some)
    }

    fn command(&self, command: <V::Game as Game>::Command) -> Result<(), Error> {
        self.multi_area
            .with_current_session(|session, now| session.command(now, 0, command))
            .map(drop)
    }
}

impl<V: View> AnyEngine for Engine<V> {
    fn call(&mut self, call: Call, bytes: &[u8]) -> Result<Option<Box<RawValue>>, Error> {
        match call {
            Call::Start(_) | Call::Wake | Call::Leave | Call::QrCode(_) => {}
            Call::Seat(wants_seat) => self.multi_area.choose_seat(0, wants_seat),
            Call::Opened(link) => self.deliver(Net::opened(link)),
            Call::Received(link, lane) => {
                self.net
                    .borrow_mut()
                    .receive(link, NetEvent::Received(lane.into(), Bytes::copy_from_slice(bytes)));
            }
            Call::Closed(link, code, text) => {
                let close_reason =
                    CloseReason::from_text(CloseCode::try_from(code).unwrap_or_default(), &text);
                self.net.borrow_mut().receive(link, NetEvent::Closed(close_reason));
            }
            Call::Refused(link, status, text) => {
                self.net
                    .borrow_mut()
                    .receive(link, NetEvent::Closed(CloseReason::from_http(status, &text)));
            }
            Call::StartReplay(from, to) => {
                self.multi_area.start_replay(from..to)?;
                self.replay_view = V::default();
            }
            Call::ReplayFrame(speed) => return self.replay_frame(speed),
            Call::StopReplay => self.multi_area.stop_replay(),
            Call::Frame(intent) => return self.frame(intent).map(Some),
            Call::Press(name) => {
                let pressed = self.last.as_ref().zip(key_named(&name));
                if let Some(command) =
                    pressed.and_then(|(frame, key)| frame.state().command(self.me, key))
                {
                    self.command(command)?;
                }
            }
            Call::Command(command) => {
                let no_command =
                    |cause| invalid(format!("this is not a valid command of the game: {cause}"));
                self.command(serde_json::from_value(command).map_err(no_command)?)?;
            }
            Call::Cheer(kind) => {
                self.multi_area.with_current_session(|session, now| session.cheer(now, kind))?
            }
            Call::Vote(poll, choice) => {
                let poll = poll.parse().map_err(|_| invalid("a poll's id is a whole number"))?;
                self.multi_area
                    .with_current_session(|session, now| session.vote(now, poll, choice))?;
            }
            Call::Point(x, y) => {
                self.multi_area.with_current_session(|session, now| session.point(now, x, y))?
            }
            Call::Name(name) => self.multi_area.set_name(name)?,
            Call::Ticket(ticket) => self.multi_area.set_ticket(&ticket.parse()?)?,
            Call::GoTo(area) => self.multi_area.go_to(area.parse().map_err(invalid)?),
            Call::Condition(round_trip, loss) => {
                let rtt = Duration::from_millis(round_trip.into());
                let conditions = Conditions { rtt, loss, ..Conditions::default() };
                conditions.validate()?;
                self.net.borrow_mut().condition(conditions);
            }
        }
        Ok(None)
    }

    fn settle(&mut self) -> Option<Moment> {
        let deliver_all = || {
            let next = || self.net.borrow_mut().poll();
            while let Some(input) = next() {
                self.deliver(input);
            }
        };
        // Deliver messages before timeouts, so that a page that was suspended does not conclude
        // that its links have gone silent.
        deliver_all();
        for member in self.multi_area.clients() {
            member.settle();
        }
        deliver_all();
        self.multi_area
            .clients()
            .filter_map(InlineAreaClient::deadline)
            .chain(self.net.borrow().deadline())
            .min()
    }
}
