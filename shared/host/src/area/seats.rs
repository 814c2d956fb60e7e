//! Who plays, and at which tick each player's facts apply.

mod queue;

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use bytes::Bytes;
use hushnet_base::{
    AreaId, ClientId, CloseReason, Moment, PlayerId, limits, player_id, player_number,
};
use hushnet_proto::{self as proto, UnseatedReason, fact::Kind, place::State};
use hushnet_protocol::admission::Rights;

use super::AreaSettings;
use crate::game::SeatSummary;

/// Facts that one player may add while nothing is sealed, before the start or in a hung game.
const FACTS_BETWEEN_SEALS: u32 = 4096;
/// So few late facts may all come from single spikes, however long they span.
const CHRONIC_FACTS: u32 = 5;

/// How long the news of a lost seat waits for the seat's last command to be final.
const NOTICE: Duration = Duration::from_secs(1);

/// Where in time the area is.
#[derive(Clone, Copy, Debug)]
pub(super) struct Window {
    pub now: Moment,
    /// The first tick whose seal is not released.
    pub sealed: u64,
    /// The first tick that still takes facts.
    pub first_open: u64,
    /// The tick that players are about to run.
    pub present: u64,
    /// The last tick that a fact may ask for.
    pub last_open: u64,
}

/// What the sequencer must pass on.
pub(super) enum Change {
    Fact(proto::Fact),
    Place(PlayerId, State),
}

/// A player's facts that have missed their tick.
#[derive(Clone, Copy, Default)]
pub(super) struct Lateness {
    pub count: u32,
    /// When the last one came, and by how many ticks it missed.
    pub last: Option<(Moment, u64)>,
}

/// A client's request for a seat for one of its players.
#[derive(Clone, Copy)]
pub(super) struct Request<'a> {
    pub player: PlayerId,
    pub name: &'a str,
    pub rights: &'a Rights,
    /// Whether the player is to be sent on if the game has handed it over from here.
    pub follows: bool,
}

struct Member {
    rights: Rights,
    /// Whether it holds the default input, and the tick of the last thing that it did.
    hands_off: bool,
    active_at: u64,
    joined: u64,
    sequence: u64,
    cursor: u64,
    /// The tick of its latest join, return or disconnect. Nothing of it goes before that.
    floor: u64,
    /// The tick of its latest command. A later command must not overtake it.
    command_tick: u64,
    /// The latest tick of any of its facts. A disconnect or leave must not overtake any.
    horizon: u64,
    gone_since: Option<Moment>,
    awaited_until: Option<Moment>,
    /// Since when, and how many times in a row, it has been too late.
    late: Option<(Moment, u32)>,
    unsealed_facts: u32,
    lateness: Lateness,
}

/// The news of a lost seat. It tells the player which commands it can count on, so it waits until
/// those are final: a host that is lost before then would take them along.
struct Notice {
    unseated: proto::Unseated,
    last_command_tick: u64,
    deadline: Moment,
}

pub(super) struct Seats {
    settings: AreaSettings,
    members: BTreeMap<PlayerId, Member>,
    /// The ticks of leave facts that are still ahead. Their seats are not free yet.
    leaving: BTreeMap<PlayerId, u64>,
    notices: BTreeMap<PlayerId, Notice>,
    queue: VecDeque<Waiting>,
    queue_news_at: Moment,
    /// Players who were handed over, each with its new area once it has arrived there.
    whereabouts: BTreeMap<PlayerId, Option<AreaId>>,
    /// The ticks at which such players have joined again, until those are released.
    comebacks: BTreeMap<PlayerId, u64>,
    /// The default input, encoded.
    hands_off: Bytes,
    pub changes: Vec<Change>,
}

impl Seats {
    pub fn new(settings: &AreaSettings, hands_off: Bytes) -> Self {
        Self {
            settings: settings.clone(),
            members: BTreeMap::new(),
            leaving: BTreeMap::new(),
            notices: BTreeMap::new(),
            queue: VecDeque::new(),
            queue_news_at: Moment::ZERO,
            whereabouts: BTreeMap::new(),
            comebacks: BTreeMap::new(),
            hands_off,
            changes: Vec::new(),
        }
    }

    /// Holds a seat that an earlier host gave out, as after a disconnect at this tick. A player
    /// who is `awaited` is first given a link timeout to come, so that the game notices nothing.
    pub fn inherit(
        &mut self,
        now: Moment,
        tick: u64,
        seat: &SeatSummary,
        awaited: bool,
    ) {
        let &SeatSummary { player, joined, sequence, cursor, .. } = seat;
        let hands_off = !awaited || seat.holds_default_input;
        let mut member = Member { joined, sequence, cursor, hands_off, ..Member::new(tick) };
        if awaited {
            member.awaited_until = Some(now + self.settings.rules.link_timeout);
        } else {
            member.gone_since = Some(now);
            self.changes.push(fact(tick, player, Kind::Disconnect(proto::Disconnect::default())));
        }
        self.members.insert(player, member);
    }

    /// Sends on those who have arrived elsewhere, as the state before `tick` has it.
    pub fn set_whereabouts(
        &mut self,
        window: Window,
        tick: u64,
        all: BTreeMap<PlayerId, Option<AreaId>>,
    ) {
        self.comebacks.retain(|_, joined| *joined >= tick);
        self.whereabouts = all;
        self.whereabouts.retain(|player, _| !self.comebacks.contains_key(player));
        let waiting = self.queue.iter().filter(|w| w.gone_since.is_none() && !w.comes_back);
        let here = self.members.keys().copied().chain(waiting.map(|w| w.player));
        for player in here.filter(|&player| self.new_area(player).is_some()).collect::<Vec<_>>() {
            self.release(window, player, Some(UnseatedReason::Moved));
        }
    }

    /// Whether a player's ticket allows another area, as far as that is known.
    pub fn may_enter(&self, player: PlayerId, area: &AreaId) -> bool {
        self.members.get(&player).is_none_or(|member| member.rights.covers(area))
    }

    fn new_area(&self, player: PlayerId) -> Option<&AreaId> {
        self.whereabouts.get(&player)?.as_ref()
    }

    pub fn seated(&self) -> usize {
        self.members.len()
    }

    pub fn lateness(&self) -> impl Iterator<Item = (PlayerId, Lateness)> {
        self.members.iter().map(|(&player, member)| (player, member.lateness))
    }

    /// Whether a client has a seat, or has yet to be told that it has lost one.
    pub fn has_seat(&self, client: ClientId) -> bool {
        client
            .players()
            .any(|player| self.members.contains_key(&player) || self.notices.contains_key(&player))
    }

    /// Gives a player a seat, its seat back, or a place in the queue.
    pub fn request(
        &mut self,
        window: Window,
        Request { player, name, rights, follows }: Request<'_>,
    ) {
        self.notices.remove(&player);
        let has_moved = self.new_area(player).is_some();
        if has_moved && follows {
            return self.release(window, player, Some(UnseatedReason::Moved));
        }
        let has_place =
            |other: &PlayerId| self.members.contains_key(other) || self.position(*other).is_some();
        let others = ClientId::of(player).0.players().filter(|&other| other != player);
        if rights.seats < limits::LOCAL_PLAYERS && others.filter(has_place).count() >= rights.seats
        {
            return self.release(window, player, Some(UnseatedReason::Forbidden));
        }
        if let Some(member) = self.members.get_mut(&player) {
            (member.late, member.awaited_until, member.rights) = (None, None, rights.clone());
            if member.gone_since.take().is_some() {
                member.floor = window.present.max(member.floor + 1);
                member.horizon = member.floor;
                self.changes.push(fact(
                    member.floor,
                    player,
                    Kind::Returned(proto::Return::default()),
                ));
            }
            return self.changes.push(Change::Place(player, member.seated()));
        }
        let at = self.position(player).unwrap_or_else(|| {
            self.queue.push_back(Waiting::new(player, None));
            self.queue.len() - 1
        });
        let (name, rights) = (name.to_owned(), rights.clone());
        self.queue[at] =
            Waiting { name, rights, comes_back: has_moved, ..Waiting::new(player, None) };
        self.promote(window);
        let Some(at) = self.position(player) else { return };
        if self.members.len() + at >= self.settings.seats + self.settings.queue {
            self.release(window, player, Some(UnseatedReason::QueueFull));
        } else {
            self.tell_position(at);
        }
    }

    /// Takes a player out of its seat or the queue, and tells it why if there is a reason.
    pub fn release(&mut self, window: Window, player: PlayerId, reason: Option<UnseatedReason>) {
        self.queue.retain(|waiting| waiting.player != player);
        self.notices.remove(&player);
        let member = self.members.remove(&player);
        if let Some(member) = &member {
            let tick = window.present.max(member.horizon);
            self.leaving.insert(player, tick);
            let moved = reason == Some(UnseatedReason::Moved);
            self.changes.push(fact(tick, player, Kind::Leave(proto::Leave { moved })));
        }
        let Some(reason) = reason else { return };
        let area = self.new_area(player).map(AreaId::to_string).unwrap_or_default();
        let command_number = member.as_ref().map(|member| member.cursor);
        let unseated = proto::Unseated { reason: reason.into(), command_number, area };
        match member.filter(|member| member.cursor > 0 && member.command_tick >= window.sealed) {
            Some(Member { command_tick: last_command_tick, .. }) => {
                let deadline = window.now + NOTICE;
                self.notices.insert(player, Notice { unseated, last_command_tick, deadline });
            }
            None => self.changes.push(Change::Place(player, State::Unseated(unseated))),
        }
    }

    /// Sends the news of lost seats that need wait no longer.
    pub fn give_notice(&mut self, window: Window) {
        let is_final = |notice: &Notice| notice.last_command_tick < window.sealed;
        let due = self
            .notices
            .extract_if(.., |_, notice| is_final(notice) || window.now >= notice.deadline);
        for (player, mut notice) in due {
            if !is_final(&notice) {
                notice.unseated.command_number = None;
            }
            self.changes.push(Change::Place(player, State::Unseated(notice.unseated)));
        }
    }

    /// Disconnects all of a client's players at one tick.
    pub fn disconnect(&mut self, window: Window, client: ClientId) {
        for waiting in self.queue.iter_mut().filter(|w| ClientId::of(w.player).0 == client) {
            waiting.gone_since.get_or_insert(window.now);
        }
        let horizons = client.players().filter_map(|player| self.members.get(&player));
        let tick = horizons.fold(window.present, |tick, member| tick.max(member.horizon));
        for player in client.players() {
            if let Some(member) = self.members.get_mut(&player)
                && member.gone_since.is_none()
            {
                (member.gone_since, member.floor, member.horizon) = (Some(window.now), tick, tick);
                member.hold(true, tick);
                self.changes.push(fact(
                    tick,
                    player,
                    Kind::Disconnect(proto::Disconnect::default()),
                ));
            }
        }
    }

    /// Accepts an input change or a command, at the first tick from its own that is still open.
    pub fn accept(&mut self, window: Window, mut fact: proto::Fact) -> Result<(), CloseReason> {
        let (player, wanted) = (player_id(fact.player), fact.tick);
        if wanted > window.last_open {
            let ahead = wanted.saturating_sub(window.present);
            return Err(CloseReason::refused(format!("a fact is {ahead} ticks in the future")));
        }
        // Facts can be on their way while their author loses its seat.
        let Some(member) = self.members.get_mut(&player) else { return Ok(()) };
        if member.unsealed_facts >= FACTS_BETWEEN_SEALS {
            return Err(CloseReason::refused("too many facts wait for a seal"));
        }
        fact.tick = wanted.max(window.first_open).max(member.floor);
        match &mut fact.kind {
            Some(Kind::Input(input)) if input.sequence <= member.sequence => return Ok(()),
            Some(Kind::Input(input)) => {
                member.sequence = input.sequence;
                member.hold(input.value == self.hands_off, fact.tick);
            }
            Some(Kind::Command(command)) if command.number <= member.cursor => return Ok(()),
            Some(Kind::Command(command)) if command.number == member.cursor + 1 => {
                fact.tick = fact.tick.max(member.command_tick);
                (member.cursor, member.command_tick) = (command.number, fact.tick);
                member.active_at = member.active_at.max(fact.tick);
                command.late_by = u32::try_from(fact.tick - wanted).unwrap_or(u32::MAX);
            }
            Some(Kind::Command(_)) => return Err(CloseReason::refused("a command skips a number")),
            _ => return Err(CloseReason::refused("a client may author only inputs and commands")),
        }
        member.unsealed_facts += 1;
        member.horizon = member.horizon.max(fact.tick);
        if wanted < window.first_open {
            let last = Some((window.now, window.first_open - wanted));
            member.lateness = Lateness { count: member.lateness.count.saturating_add(1), last };
        }
        self.changes.push(Change::Fact(fact));

        let limit = self.settings.rules.ticks_in(self.settings.late_limit);
        let too_late = window.first_open.saturating_sub(wanted) > limit;
        let (since, count) = member.late.unwrap_or((window.now, 0));
        member.late = too_late.then_some((since, count + 1));
        if too_late && count >= CHRONIC_FACTS && window.now >= since + self.settings.late_patience {
            self.release(window, player, Some(UnseatedReason::TooLate));
        }
        Ok(())
    }

    pub fn note_seal(&mut self) {
        self.members.values_mut().for_each(|member| member.unsealed_facts = 0);
    }

    /// Frees the seats that were held or idle for too long, and moves the queue up.
    pub fn tidy(&mut self, window: Window) {
        let missing = self.members.iter_mut().filter_map(|(&player, member)| {
            member.awaited_until.take_if(|until| *until <= window.now).map(|_| player)
        });
        for player in missing.collect::<Vec<_>>() {
            self.disconnect(window, ClientId::of(player).0);
        }
        let expired = self.members.iter().filter(|(_, member)| {
            member.gone_since.is_some_and(|since| since + self.settings.seat_hold <= window.now)
        });
        for player in expired.map(|(&player, _)| player).collect::<Vec<_>>() {
            self.release(window, player, None);
        }
        self.move_queue(window);
    }

    fn seat(&mut self, window: Window, Waiting { player, name, rights, .. }: Waiting) {
        let member = Member { rights, ..Member::new(window.present) };
        if self.whereabouts.remove(&player).is_some() {
            self.comebacks.insert(player, member.joined);
            self.changes.push(fact(member.joined, player, Kind::Comeback(proto::Comeback {})));
        }
        self.changes.push(fact(member.joined, player, Kind::Join(proto::Join { name })));
        self.changes.push(Change::Place(player, member.seated()));
        self.members.insert(player, member);
    }
}

impl Member {
    fn new(joined: u64) -> Self {
        Self {
            rights: Rights::default(),
            hands_off: true,
            active_at: joined,
            joined,
            sequence: 0,
            cursor: 0,
            floor: joined,
            command_tick: joined,
            horizon: joined,
            gone_since: None,
            awaited_until: None,
            late: None,
            unsealed_facts: 0,
            lateness: Lateness::default(),
        }
    }

    /// Notes the input that it holds from a tick on. Saying "hands off" again is no activity.
    fn hold(&mut self, hands_off: bool, tick: u64) {
        if !(std::mem::replace(&mut self.hands_off, hands_off) && hands_off) {
            self.active_at = self.active_at.max(tick);
        }
    }

    fn seated(&self) -> State {
        let Self { joined, sequence: input_sequence, cursor: command_number, .. } = *self;
        State::Seated(proto::Seated { joined, input_sequence, command_number })
    }
}

fn fact(tick: u64, player: PlayerId, kind: Kind) -> Change {
    Change::Fact(proto::Fact {
        tick,
        player: player_number(player),
        kind: Some(kind),
        trace: String::new(),
    })
}

pub(super) struct Waiting {
    pub player: PlayerId,
    pub name: String,
    pub rights: Rights,
    pub told_position: u32,
    /// Since when its link is down.
    pub gone_since: Option<Moment>,
    /// Whether it was once handed over from here, and now asks by its own choice.
    pub comes_back: bool,
}

impl Waiting {
    pub fn new(player: PlayerId, gone_since: Option<Moment>) -> Self {
        let (name, rights) = Default::default();
        Self { player, name, rights, told_position: 0, gone_since, comes_back: false }
    }
}
