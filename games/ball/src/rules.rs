//! The match: rounds and breaks, running and kicking, goals, and the result.

use std::{cmp::Ordering, collections::BTreeMap, sync::Arc};

use hushnet::{
    Admission, Applicant, AreaId, Axis, Game, GameSettings, PlayerId, Poll, Refusal, Setup, Tick,
};
use serde::{Deserialize, Serialize};

use crate::{
    physics::{self, BALL_RADIUS, Disc, PLAYER_RADIUS, between, capped, length},
    quiz::QuizState,
    seats::{Role, SEATS, Seats},
    setup::MatchSetup,
};

/// The id of the poll in which watchers pick a team.
pub const SIDE_POLL: u64 = 0;

/// A player's acceleration, in metres a second squared.
const ACCELERATION: f32 = 30.0;
/// The ball's acceleration when everybody points at the edge of the picture.
const WIND: f32 = 3.0;
/// How far apart the centres of a player and the ball may be for a kick.
pub const REACH: f32 = PLAYER_RADIUS + BALL_RADIUS + 0.35;
/// The speed that a kick adds, and that of the team with more cheers.
const KICK: [f32; 2] = [12.0, 13.5];
const KICK_COOLDOWN: u8 = 20;

/// A player's controls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pad {
    /// To the right, and downwards.
    pub stick: [Axis; 2],
    /// Kicks the ball whenever it is within reach.
    pub kick: bool,
}

/// An operator's command. The game ignores those of players.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Command {
    /// The right choice of the quiz, counted from 0. It is ignored until the quiz has closed.
    Answer(u8),
}

/// Something to hear.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum Effect {
    /// This player has kicked the ball.
    Kick(PlayerId),
    /// This team has scored.
    Goal(usize),
    /// A round or a break has ended.
    Whistle,
}

/// Where the match is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    /// The round with this number, from 1.
    Round(u32),
    /// The break after that round. Goals do not count.
    Break(u32),
    /// The result is reported. Goals do not count.
    Over,
}

/// What the backend is told.
#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Report<'a> {
    Result {
        teams: &'a [String; 2],
        score: [u32; 2],
        /// The goals of each finalist who has played, and of each guest who has scored.
        goals: &'a BTreeMap<PlayerId, u32>,
        audience: u32,
    },
    QuizClosed {
        poll: u64,
    },
    Prize {
        place: u32,
        player: PlayerId,
    },
}

impl Report<'_> {
    pub fn send(&self, cx: &mut Tick<'_, Ball>) {
        cx.report(self).expect("the setup limits the number and the size of reports");
    }
}

/// One match.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ball {
    pub(crate) phase: Phase,
    /// How many ticks of this phase have run.
    pub(crate) elapsed: u64,
    pub(crate) score: [u32; 2],
    goals: BTreeMap<PlayerId, u32>,
    pub(crate) ball: Disc,
    last_kicker: Option<PlayerId>,
    pub(crate) seats: Seats,
    pub(crate) quiz: Option<QuizState>,
    /// The arena's width and height, for bots and the terminal, which see only the state.
    pub(crate) size: [f32; 2],
}

/// The most scorers that a result lists, so that it fits in a report.
const SCORERS: usize = 1000;

impl Ball {
    /// Where the match is.
    pub fn phase(&self) -> Phase {
        self.phase
    }

    /// Each team's goals.
    pub fn score(&self) -> [u32; 2] {
        self.score
    }

    /// How many ticks the current phase lasts.
    pub(crate) fn phase_ticks(&self, setup: &MatchSetup, rate: u32) -> u64 {
        let rate = u64::from(rate);
        match self.phase {
            Phase::Round(_) => u64::from(setup.match_seconds) * rate / u64::from(setup.rounds),
            Phase::Break(_) => u64::from(setup.break_seconds) * rate,
            Phase::Over => u64::MAX,
        }
    }

    fn run_players(&mut self, cx: &mut Tick<'_, Self>, seconds: f32) {
        for id in cx.turn_order() {
            let Some(player) = self.seats.players.get_mut(&id) else { continue };
            let steps = cx.query(id, |pad| pad.stick.map(Axis::direction));
            player.disc.accelerate(capped(steps.map(|it| it as f32), 1.0), ACCELERATION * seconds);
            player.cooldown = player.cooldown.saturating_sub(1);
            let to_ball = between(player.disc.at, self.ball.at);
            let can_kick = player.cooldown == 0 && player.role != Role::Leaving;
            if can_kick && length(to_ball) <= REACH && cx.query(id, |pad| pad.kick) {
                let (own, other) = (player.team as u8, 1 - player.team as u8);
                let cheers =
                    cx.crowd(move |it| it.side_cheers(own, 0).cmp(&it.side_cheers(other, 0)));
                let speed = KICK[usize::from(cheers == Ordering::Greater)];
                self.ball.accelerate(to_ball, speed / length(to_ball).max(0.1));
                player.cooldown = KICK_COOLDOWN;
                self.last_kicker = Some(id);
                cx.emit(Effect::Kick(id));
            }
        }
    }

    fn check_goal(&mut self, cx: &mut Tick<'_, Self>, setup: &MatchSetup) {
        let x = self.ball.at[0];
        if x.abs() <= setup.arena.width / 2.0 + BALL_RADIUS {
            return;
        }
        let team = usize::from(x < 0.0);
        if matches!(self.phase, Phase::Round(_)) {
            self.score[team] += 1;
            let is_of_team =
                |id: &PlayerId| self.seats.players.get(id).is_some_and(|it| it.team == team);
            if let Some(scorer) = self.last_kicker.filter(is_of_team)
                && (self.goals.len() < SCORERS || self.goals.contains_key(&scorer))
            {
                *self.goals.entry(scorer).or_default() += 1;
            }
        }
        cx.emit(Effect::Goal(team));
        self.kick_off(setup);
    }

    fn kick_off(&mut self, setup: &MatchSetup) {
        self.ball = Disc::default();
        self.last_kicker = None;
        self.seats.line_up(&setup.arena);
    }

    fn end_phase(&mut self, cx: &mut Tick<'_, Self>, setup: &MatchSetup) {
        self.phase = match self.phase {
            Phase::Round(round) if round < setup.rounds => {
                Seats::draw_turns(cx, round.into());
                Phase::Break(round)
            }
            Phase::Break(round) => {
                self.seats.end_turns(cx);
                Phase::Round(round + 1)
            }
            _ => {
                let (teams, score, goals) = (&setup.teams, self.score, &self.goals);
                Report::Result { teams, score, goals, audience: cx.audience() }.send(cx);
                Phase::Over
            }
        };
        self.elapsed = 0;
        cx.emit(Effect::Whistle);
        self.kick_off(setup);
    }
}

/// The wind along each axis, from -4 to 4: where the audience points, as seen from the centre.
pub(crate) fn wind(crowd: &hushnet::Crowd) -> [i32; 2] {
    let mean = crowd.pointers().mean();
    mean.map_or([0; 2], |mean| mean.map(|part| (part * 8).round().to_num::<i32>() - 4))
}

impl Game for Ball {
    const ID: &'static str = "ball/1";
    type Input = Pad;
    type Command = Command;
    type Message = ();
    type Effect = Effect;

    fn settings() -> GameSettings {
        GameSettings::default().seats(SEATS).counts_audience(true)
    }

    fn create(_: &AreaId, setup: &Setup) -> Result<Self, Refusal> {
        let setup: Arc<MatchSetup> = setup.parse()?;
        setup.validate()?;
        Ok(Self {
            phase: Phase::Round(1),
            elapsed: 0,
            score: [0; 2],
            goals: BTreeMap::new(),
            ball: Disc::default(),
            last_kicker: None,
            seats: Seats::new(setup.finalists),
            quiz: setup.quiz.as_ref().map(QuizState::new),
            size: [setup.arena.width, setup.arena.height],
        })
    }

    fn tick(&mut self, cx: &mut Tick<'_, Self>) {
        let (setup, seconds) = (cx.setup::<MatchSetup>(), 1.0 / cx.rate() as f32);
        self.seats.update(cx, &setup.arena);
        for (&id, player) in &self.seats.players {
            if player.role == Role::Finalist && self.goals.len() < SCORERS {
                self.goals.entry(id).or_default();
            }
        }
        if let Phase::Break(round) = self.phase
            && let Some(drawn) = cx.drawn().find(|drawn| drawn.id() == u64::from(round))
        {
            self.seats.start_turns(drawn.winners());
            // The break starts again, so that a turn has its full length.
            self.elapsed = 0;
        }
        if let Some((state, quiz)) = self.quiz.as_mut().zip(setup.quiz.as_ref()) {
            state.tick(cx, quiz);
        }

        self.run_players(cx, seconds);
        self.ball.accelerate(cx.crowd(wind).map(|steps| steps as f32 / 4.0), WIND * seconds);
        let players = self.seats.players.values_mut().filter(|it| it.role != Role::Leaving);
        let discs = players.map(|player| &mut player.disc).collect();
        physics::step(&setup.arena, seconds, &mut self.ball, discs);
        self.check_goal(cx, &setup);

        self.elapsed += 1;
        if self.elapsed >= self.phase_ticks(&setup, cx.rate()) {
            self.end_phase(cx, &setup);
        }
    }

    fn polls(&self) -> Vec<Poll> {
        let quiz = self.quiz.as_ref().and_then(QuizState::poll);
        quiz.into_iter().chain([Poll::new(SIDE_POLL, 2).picks_side()]).collect()
    }

    fn admit(&self, who: &Applicant) -> Admission {
        self.seats.admit(who)
    }

    fn reserved_seats(&self) -> usize {
        self.seats.reserved()
    }

    fn stays_awake(&self) -> bool {
        self.phase != Phase::Over || self.quiz.as_ref().is_some_and(QuizState::is_running)
    }
}
