//! Assigns seats to players, and decides at which tick each player's facts apply.

mod admissions;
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

use hushnet_sim::Admission;

use self::admissions::Asking;
use super::AreaSettings;
use crate::game::SeatSummary;

/// How many facts one player may add between two seals. The limit matters while nothing is sealed,
/// such as before the start or when the game hangs.
const MAX_UNSEALED_FACTS: u32 = 4096;
/// A player is unseated only after more than this many late facts in a row. Fewer could each come
/// from a separate latency spike, however long a time they span.
const MIN_LATE_STREAK: u32 = 5;

/// The longest that an [`UnseatNotice`] waits for the player's last command to be sealed.
const NOTICE_TIMEOUT: Duration = Duration::from_secs(1);

/// The current time, and the ticks that bound where a new fact may be scheduled.
#[derive(Clone, Copy, Debug)]
pub(super) struct Window {
    pub now: Moment,
    /// The first tick whose seal is not released.
    pub sealed: u64,
    /// The first tick that still accepts facts.
    pub first_open: u64,
    /// The tick that players are about to run.
    pub present: u64,
    /// The last tick that a fact may ask for.
    pub last_open: u64,
}

/// A new fact, or a change of a player's place, that the sequencer must publish.
pub(super) enum Change {
    Fact(proto::Fact),
    Place(PlayerId, State),
}

/// Statistics on a player's facts that arrived too late for their tick.
#[derive(Clone, Copy, Default)]
pub(super) struct Lateness {
    pub count: u32,
    pub last: Option<LateFact>,
}

/// A fact that arrived after the acceptance window of its tick had ended.
#[derive(Clone, Copy)]
pub(super) struct LateFact {
    pub at: Moment,
    pub ticks_late: u64,
}

/// Consecutive facts of one player that all exceeded the lateness limit.
#[derive(Clone, Copy)]
struct LateStreak {
    since: Moment,
    count: u32,
}

/// A client's request for a seat for one of its players.
#[derive(Clone, Copy)]
pub(super) struct Request<'a> {
    pub player: PlayerId,
    pub name: &'a str,
    pub rights: &'a Rights,
    /// Whether to redirect the player if the game has handed it over to another area.
    pub follows: bool,
}

struct SeatedPlayer {
    name: String,
    rights: Rights,
    /// Whether the game last admitted the player as [`Admission::Reserved`].
    is_reserved: bool,
    /// Whether the player holds the default input.
    holds_default_input: bool,
    /// The tick of the player's last activity.
    active_at: u64,
    joined: u64,
    /// The sequence number of the last accepted input change.
    sequence: u64,
    /// The number of the last accepted command.
    cursor: u64,
    /// The tick of the player's latest join, return or disconnect. No new fact of the player is
    /// scheduled before it.
    min_tick: u64,
    /// The tick of the player's latest command. A later command must not be scheduled before it.
    command_tick: u64,
    /// The latest tick of any of the player's facts. A disconnect or a leave must not be scheduled
    /// before it.
    last_fact_tick: u64,
    disconnected_at: Option<Moment>,
    /// After a takeover, the deadline by which the player must reconnect to avoid a disconnect.
    awaited_until: Option<Moment>,
    late_streak: Option<LateStreak>,
    unsealed_facts: u32,
    lateness: Lateness,
}

/// A pending message that tells a player that it has lost its seat.
///
/// The message also says which of the player's commands have applied. So it waits until they are
/// sealed, because they would be lost if the host failed before then.
struct UnseatNotice {
    unseated: proto::Unseated,
    last_command_tick: u64,
    deadline: Moment,
}

/// An area's seats, and the queue for them.
pub(super) struct Seats {
    settings: AreaSettings,
    members: BTreeMap<PlayerId, SeatedPlayer>,
    /// The ticks of the leave facts that are still in the future. Those seats are not free yet.
    leaving: BTreeMap<PlayerId, u64>,
    notices: BTreeMap<PlayerId, UnseatNotice>,
    queue: VecDeque<QueuedPlayer>,
    /// How many seats only reserved players may take.
    reserved_seats: usize,
    asking: Asking,
    positions_due_at: Moment,
    /// The players who were handed over, each with its new area once it has arrived there.
    whereabouts: BTreeMap<PlayerId, Option<AreaId>>,
    /// The ticks at which handed-over players have rejoined, kept until those ticks are released.
    /// Until then the game's state still lists the players as being elsewhere.
    comebacks: BTreeMap<PlayerId, u64>,
    /// The default input, encoded.
    default_input: Bytes,
    pub changes: Vec<Change>,
}

impl Seats {
    pub fn new(settings: &AreaSettings, default_input: Bytes) -> Self {
        Self {
            settings: settings.clone(),
            members: BTreeMap::new(),
            leaving: BTreeMap::new(),
            notices: BTreeMap::new(),
            queue: VecDeque::new(),
            reserved_seats: 0,
            asking: Asking::default(),
            positions_due_at: Moment::ZERO,
            whereabouts: BTreeMap::new(),
            comebacks: BTreeMap::new(),
            default_input,
            changes: Vec::new(),
        }
    }

    /// Restores a seat from the state that the area resumes from, and disconnects its player at
    /// `tick`. An `awaited` player is instead given one link timeout to reconnect, so that the game
    /// does not notice the change of host.
    pub fn restore(&mut self, now: Moment, tick: u64, seat: &SeatSummary, awaited: bool) {
        let &SeatSummary { player, joined, sequence, cursor, .. } = seat;
        let holds_default_input = !awaited || seat.holds_default_input;
        let mut member = SeatedPlayer {
            joined,
            sequence,
            cursor,
            holds_default_input,
            ..SeatedPlayer::new(tick)
        };
        if awaited {
            member.awaited_until = Some(now + self.settings.rules.link_timeout);
        } else {
            member.disconnected_at = Some(now);
            self.changes.push(fact(tick, player, Kind::Disconnect(proto::Disconnect::default())));
        }
        self.members.insert(player, member);
    }

    /// Updates where the handed-over players are, from the state before `tick`, and redirects the
    /// players who have arrived in another area.
    pub fn set_whereabouts(
        &mut self,
        window: Window,
        tick: u64,
        all: BTreeMap<PlayerId, Option<AreaId>>,
    ) {
        self.comebacks.retain(|_, joined| *joined >= tick);
        self.whereabouts = all;
        self.whereabouts.retain(|player, _| !self.comebacks.contains_key(player));
        let waiting = self.queue.iter().filter(|w| w.disconnected_at.is_none() && !w.comes_back);
        let here = self.members.keys().copied().chain(waiting.map(|w| w.player));
        for player in
            here.filter(|&player| self.destination_of(player).is_some()).collect::<Vec<_>>()
        {
            self.unseat(window, player, Some(UnseatedReason::Moved));
        }
    }

    /// Whether a player's ticket allows it to enter `area`. This is `true` if the ticket is not
    /// known.
    pub fn may_enter(&self, player: PlayerId, area: &AreaId) -> bool {
        self.members.get(&player).is_none_or(|member| member.rights.covers(area))
    }

    fn destination_of(&self, player: PlayerId) -> Option<&AreaId> {
        self.whereabouts.get(&player)?.as_ref()
    }

    pub fn seated(&self) -> usize {
        self.members.len()
    }

    /// The players who have a seat or a place in the queue, whether or not they are connected.
    pub fn players(&self) -> impl Iterator<Item = PlayerId> {
        self.members.keys().copied().chain(self.queue.iter().map(|waiting| waiting.player))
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

    /// Handles a request for a seat. The player gets its old seat back, or else waits in the queue
    /// for the game's answer, unless its ticket forbids that or it is redirected.
    pub fn request(
        &mut self,
        window: Window,
        Request { player, name, rights, follows }: Request<'_>,
    ) {
        self.notices.remove(&player);
        self.ask_soon();
        let has_moved = self.destination_of(player).is_some();
        if has_moved && follows {
            return self.unseat(window, player, Some(UnseatedReason::Moved));
        }
        let has_place =
            |other: &PlayerId| self.members.contains_key(other) || self.position(*other).is_some();
        let others = ClientId::of(player).0.players().filter(|&other| other != player);
        if rights.seats < limits::LOCAL_PLAYERS && others.filter(has_place).count() >= rights.seats
        {
            return self.unseat(window, player, Some(UnseatedReason::Forbidden));
        }
        if let Some(member) = self.members.get_mut(&player) {
            member.late_streak = None;
            member.awaited_until = None;
            member.rights = rights.clone();
            name.clone_into(&mut member.name);
            if member.disconnected_at.take().is_some() {
                member.min_tick = window.present.max(member.min_tick + 1);
                member.last_fact_tick = member.min_tick;
                self.changes.push(fact(
                    member.min_tick,
                    player,
                    Kind::Returned(proto::Return::default()),
                ));
            }
            return self.changes.push(Change::Place(player, member.seated()));
        }
        let at = self.position(player).unwrap_or_else(|| {
            self.queue.push_back(QueuedPlayer::new(player, None));
            self.queue.len() - 1
        });
        let name = name.to_owned();
        let rights = rights.clone();
        self.queue[at] =
            QueuedPlayer { name, rights, comes_back: has_moved, ..QueuedPlayer::new(player, None) };
    }

    /// Removes a player from its seat or from the queue. The player is told only if there is a
    /// `reason`.
    pub fn unseat(&mut self, window: Window, player: PlayerId, reason: Option<UnseatedReason>) {
        self.unseat_with(window, player, reason, String::new());
    }

    /// Removes all of a client's players from their seats and from the queue, without telling them.
    pub fn unseat_client(&mut self, window: Window, client: ClientId) {
        for player in client.players() {
            self.unseat(window, player, None);
        }
    }

    /// Unseats the players that the game has named in the last released run. A player who has taken
    /// a new seat since then keeps it.
    pub fn dismiss(&mut self, window: Window, unseats: Vec<(PlayerId, String)>) {
        for (player, detail) in unseats {
            if self.members.get(&player).is_some_and(|member| member.joined < window.sealed) {
                self.unseat_with(window, player, Some(UnseatedReason::Dismissed), detail);
            }
        }
    }

    fn unseat_with(
        &mut self,
        window: Window,
        player: PlayerId,
        reason: Option<UnseatedReason>,
        detail: String,
    ) {
        self.queue.retain(|waiting| waiting.player != player);
        self.notices.remove(&player);
        let member = self.members.remove(&player);
        if let Some(member) = &member {
            let tick = window.present.max(member.last_fact_tick);
            self.leaving.insert(player, tick);
            let moved = reason == Some(UnseatedReason::Moved);
            self.changes.push(fact(tick, player, Kind::Leave(proto::Leave { moved })));
        }
        let Some(reason) = reason else { return };
        let area = self.destination_of(player).map(AreaId::to_string).unwrap_or_default();
        let command_number = member.as_ref().map(|member| member.cursor);
        let unseated = proto::Unseated { reason: reason.into(), command_number, area, detail };
        match member.filter(|member| member.cursor > 0 && member.command_tick >= window.sealed) {
            Some(SeatedPlayer { command_tick: last_command_tick, .. }) => {
                let deadline = window.now + NOTICE_TIMEOUT;
                self.notices.insert(player, UnseatNotice { unseated, last_command_tick, deadline });
            }
            None => self.changes.push(Change::Place(player, State::Unseated(unseated))),
        }
    }

    /// Sends the notices whose last command is sealed, or whose deadline has passed.
    pub fn send_due_notices(&mut self, window: Window) {
        let is_final = |notice: &UnseatNotice| notice.last_command_tick < window.sealed;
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
            waiting.disconnected_at.get_or_insert(window.now);
        }
        let members = client.players().filter_map(|player| self.members.get(&player));
        let tick = members.fold(window.present, |tick, member| tick.max(member.last_fact_tick));
        for player in client.players() {
            if let Some(member) = self.members.get_mut(&player)
                && member.disconnected_at.is_none()
            {
                member.disconnected_at = Some(window.now);
                member.min_tick = tick;
                member.last_fact_tick = tick;
                member.set_input(true, tick);
                self.changes.push(fact(
                    tick,
                    player,
                    Kind::Disconnect(proto::Disconnect::default()),
                ));
            }
        }
    }

    /// Accepts an input change or a command. A fact that is too late for its tick moves to the
    /// first tick that is still open.
    pub fn accept(&mut self, window: Window, mut fact: proto::Fact) -> Result<(), CloseReason> {
        let player = player_id(fact.player);
        let wanted = fact.tick;
        if wanted > window.last_open {
            let ahead = wanted.saturating_sub(window.present);
            return Err(CloseReason::refused(format!("a fact is {ahead} ticks in the future")));
        }
        // A fact can still be in flight when its author loses the seat, so this is not an error.
        let Some(member) = self.members.get_mut(&player) else { return Ok(()) };
        if member.unsealed_facts >= MAX_UNSEALED_FACTS {
            return Err(CloseReason::refused("too many facts are waiting for a seal"));
        }
        fact.tick = wanted.max(window.first_open).max(member.min_tick);
        match &mut fact.kind {
            Some(Kind::Input(input)) if input.sequence <= member.sequence => return Ok(()),
            Some(Kind::Input(input)) => {
                member.sequence = input.sequence;
                member.set_input(input.value == self.default_input, fact.tick);
            }
            Some(Kind::Command(command)) if command.number <= member.cursor => return Ok(()),
            Some(Kind::Command(command)) if command.number == member.cursor + 1 => {
                fact.tick = fact.tick.max(member.command_tick);
                member.cursor = command.number;
                member.command_tick = fact.tick;
                member.active_at = member.active_at.max(fact.tick);
                command.late_by = u32::try_from(fact.tick - wanted).unwrap_or(u32::MAX);
            }
            Some(Kind::Command(_)) => return Err(CloseReason::refused("a command skips a number")),
            _ => return Err(CloseReason::refused("a client may author only inputs and commands")),
        }
        member.unsealed_facts += 1;
        member.last_fact_tick = member.last_fact_tick.max(fact.tick);
        if wanted < window.first_open {
            let last = Some(LateFact { at: window.now, ticks_late: window.first_open - wanted });
            member.lateness = Lateness { count: member.lateness.count.saturating_add(1), last };
        }
        self.changes.push(Change::Fact(fact));

        let limit = self.settings.rules.ticks_in(self.settings.late_limit);
        let too_late = window.first_open.saturating_sub(wanted) > limit;
        let LateStreak { since, count } =
            member.late_streak.unwrap_or(LateStreak { since: window.now, count: 0 });
        member.late_streak = too_late.then_some(LateStreak { since, count: count + 1 });
        if too_late && count >= MIN_LATE_STREAK && window.now >= since + self.settings.late_patience
        {
            self.unseat(window, player, Some(UnseatedReason::TooLate));
        }
        Ok(())
    }

    pub fn on_seal(&mut self) {
        for member in self.members.values_mut() {
            member.unsealed_facts = 0;
        }
    }

    /// Disconnects the awaited players who have not come, frees the seats that were held or idle
    /// for too long, and advances the queue.
    pub fn sweep(&mut self, window: Window) {
        let missing = self.members.iter_mut().filter_map(|(&player, member)| {
            member.awaited_until.take_if(|until| *until <= window.now).map(|_| player)
        });
        for player in missing.collect::<Vec<_>>() {
            self.disconnect(window, ClientId::of(player).0);
        }
        let expired = self.members.iter().filter(|(_, member)| {
            member
                .disconnected_at
                .is_some_and(|since| since + self.settings.seat_hold <= window.now)
        });
        for player in expired.map(|(&player, _)| player).collect::<Vec<_>>() {
            self.unseat(window, player, None);
        }
        self.sweep_queue(window);
    }

    fn seat(&mut self, window: Window, queued: QueuedPlayer) {
        let QueuedPlayer { player, name, rights, admission, .. } = queued;
        let join = proto::Join { name: name.clone(), data: rights.data.clone() };
        let is_reserved = admission == Some(Admission::Reserved);
        let member =
            SeatedPlayer { name, rights, is_reserved, ..SeatedPlayer::new(window.present) };
        self.ask_soon();
        if self.whereabouts.remove(&player).is_some() {
            self.comebacks.insert(player, member.joined);
            self.changes.push(fact(member.joined, player, Kind::Comeback(proto::Comeback {})));
        }
        self.changes.push(fact(member.joined, player, Kind::Join(join)));
        self.changes.push(Change::Place(player, member.seated()));
        self.members.insert(player, member);
    }
}

impl SeatedPlayer {
    fn new(joined: u64) -> Self {
        Self {
            name: String::new(),
            rights: Rights::default(),
            is_reserved: false,
            holds_default_input: true,
            active_at: joined,
            joined,
            sequence: 0,
            cursor: 0,
            min_tick: joined,
            command_tick: joined,
            last_fact_tick: joined,
            disconnected_at: None,
            awaited_until: None,
            late_streak: None,
            unsealed_facts: 0,
            lateness: Lateness::default(),
        }
    }

    /// Records an input change at `tick`. Repeating the default input does not count as activity.
    fn set_input(&mut self, holds_default_input: bool, tick: u64) {
        if !(std::mem::replace(&mut self.holds_default_input, holds_default_input)
            && holds_default_input)
        {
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

pub(super) struct QueuedPlayer {
    pub player: PlayerId,
    pub name: String,
    pub rights: Rights,
    /// The game's last answer, or `None` until it has given one on this link.
    pub admission: Option<Admission>,
    pub sent_position: u32,
    /// When the player's link went down, if it is down.
    pub disconnected_at: Option<Moment>,
    /// Whether the player was handed over from this area earlier, and has chosen to come back.
    pub comes_back: bool,
}

impl QueuedPlayer {
    pub fn new(player: PlayerId, disconnected_at: Option<Moment>) -> Self {
        Self {
            player,
            name: String::new(),
            rights: Rights::default(),
            admission: None,
            sent_position: 0,
            disconnected_at,
            comes_back: false,
        }
    }
}
