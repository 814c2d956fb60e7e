//! The data for each frame of the browser's view, which `page/game.js` draws. Lengths are in metres.

use std::{collections::BTreeMap, sync::Arc};

use hushnet::{Curve, Motion, PlayerId, Sight, View};
use serde::Serialize;

use crate::{
    Ball, Effect, Phase,
    quiz::QuizState,
    rules::wind,
    seats::Role,
    setup::{Bumper, MatchSetup},
};

const DISC: Motion<2> = Motion::new(Curve::Linear).leap_beyond(2.5);
/// How far from the ball the picture can extend. A larger arena scrolls.
const SIGHT: f32 = 26.0;

/// The match's view in a browser.
#[derive(Default)]
pub struct Scene {
    /// The ball has no player.
    discs: BTreeMap<Option<PlayerId>, Motion<2>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Picture {
    size: [f32; 2],
    goal: f32,
    bumpers: Vec<Bumper>,
    teams: [String; 2],
    score: [u32; 2],
    phase: &'static str,
    round: u32,
    rounds: u32,
    seconds_left: u64,
    ball: [f32; 2],
    players: Vec<Figure>,
    wind: [i32; 2],
    quiz: Option<QuizCard>,
    effects: Vec<Effect>,
}

#[derive(Serialize)]
struct Figure {
    id: PlayerId,
    name: String,
    team: usize,
    role: Role,
    at: [f32; 2],
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct QuizCard {
    question: String,
    choices: Vec<String>,
    /// Set while the quiz is open.
    seconds_left: Option<u64>,
    answer: Option<u8>,
    winners: Option<Vec<PlayerId>>,
}

impl View for Scene {
    type Game = Ball;

    fn view(&mut self, sight: &Sight<'_, Ball>) -> impl Serialize {
        let frame = sight.frame();
        let (now, before) = (frame.state(), frame.previous());
        let setup: Arc<MatchSetup> =
            frame.setup().parse().expect("the game has accepted the setup");
        self.discs.retain(|id, _| id.is_none_or(|id| now.seats.players.contains_key(&id)));
        let mut follow =
            |id, from, to| self.discs.entry(id).or_insert(DISC).follow(frame, from, to);
        let ball = follow(None, before.ball.at, now.ball.at);
        let on_pitch = now.seats.players.iter().filter(|(_, player)| player.role != Role::Leaving);
        let players = on_pitch.map(|(&id, player)| {
            let from = before.seats.players.get(&id).unwrap_or(player).disc.at;
            let at = follow(Some(id), from, player.disc.at);
            Figure { id, name: player.name.clone(), team: player.team, role: player.role, at }
        });
        let (phase, round) = match now.phase {
            Phase::Round(round) => ("round", round),
            Phase::Break(round) => ("break", round),
            Phase::Over => ("over", setup.rounds),
        };
        let (answer, winners) = match &now.quiz {
            Some(QuizState::Over { answer, winners }) => (Some(*answer), Some(winners.clone())),
            _ => (None, None),
        };
        let rate = sight.tick_rate();
        let ticks_left = now.phase_ticks(&setup, rate).saturating_sub(now.elapsed);
        Picture {
            size: now.size,
            goal: setup.arena.goal,
            bumpers: setup.arena.bumpers_near(ball, SIGHT).map(|(_, bumper)| bumper).collect(),
            teams: setup.teams.clone(),
            score: now.score,
            phase,
            round,
            rounds: setup.rounds,
            seconds_left: if now.phase == Phase::Over {
                0
            } else {
                ticks_left.div_ceil(rate.into())
            },
            ball,
            players: players.collect(),
            wind: wind(frame.crowd()),
            quiz: setup.quiz.as_ref().map(|quiz| QuizCard {
                question: quiz.question.clone(),
                choices: quiz.choices.clone(),
                seconds_left: match now.quiz {
                    Some(QuizState::Open { ticks_left, .. }) => {
                        Some(ticks_left.div_ceil(rate.into()).min(quiz.seconds.into()))
                    }
                    _ => None,
                },
                answer,
                winners,
            }),
            effects: sight.fresh_effects().copied().collect(),
        }
    }
}
