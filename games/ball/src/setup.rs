//! What the backend creates a match with.

use std::{fmt::Debug, ops::RangeInclusive};

use hushnet::Refusal;
use serde::{Deserialize, Deserializer};

/// The largest radius of a bumper, in metres.
pub const BUMPER_RADIUS: f32 = 2.0;

/// A match's setup. Every field is optional.
#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MatchSetup {
    /// The playing time of all rounds together.
    pub match_seconds: u32,
    pub rounds: u32,
    /// The time between two rounds, which is also the length of an audience turn.
    pub break_seconds: u32,
    pub teams: [String; 2],
    /// How many of the four places are kept for finalists.
    pub finalists: usize,
    pub arena: Arena,
    pub quiz: Option<Quiz>,
}

/// The pitch, in metres. Its centre is the origin.
#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Arena {
    pub width: f32,
    pub height: f32,
    /// The width of each goal.
    pub goal: f32,
    /// Round obstacles, sorted from left to right.
    #[serde(deserialize_with = "sorted")]
    pub bumpers: Vec<Bumper>,
}

/// A bumper's x, y and radius.
pub type Bumper = [f32; 3];

/// A question for the audience. The setup is public, so the answer is not part of it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Quiz {
    pub question: String,
    pub choices: Vec<String>,
    /// How long the poll is open, from the start of the match.
    pub seconds: u32,
    /// How many of those who answer right win a prize.
    pub prizes: usize,
}

impl Default for MatchSetup {
    fn default() -> Self {
        Self {
            match_seconds: 180,
            rounds: 1,
            break_seconds: 30,
            teams: ["Reds", "Blues"].map(String::from),
            finalists: 0,
            arena: Arena::default(),
            quiz: None,
        }
    }
}

impl Default for Arena {
    fn default() -> Self {
        Self { width: 24.0, height: 13.0, goal: 4.6, bumpers: Vec::new() }
    }
}

fn sorted<'de, D: Deserializer<'de>>(json: D) -> Result<Vec<Bumper>, D::Error> {
    let mut bumpers = Vec::<Bumper>::deserialize(json)?;
    bumpers.sort_by(|a, b| a[0].total_cmp(&b[0]));
    Ok(bumpers)
}

fn within<T: PartialOrd + Debug>(
    name: &str,
    value: T,
    range: RangeInclusive<T>,
) -> Result<(), Refusal> {
    let (least, most) = (range.start(), range.end());
    let refusal =
        || Refusal::new(format!("{name} is {value:?}, and must be from {least:?} to {most:?}"));
    range.contains(&value).then_some(()).ok_or_else(refusal)
}

impl MatchSetup {
    /// Checks that every value is within its range.
    pub fn validate(&self) -> Result<(), Refusal> {
        let Self { match_seconds, rounds, break_seconds, teams, finalists, arena, quiz } = self;
        within("match_seconds", *match_seconds, 1..=86_400)?;
        within("rounds", *rounds, 1..=100.min(*match_seconds))?;
        within("break_seconds", *break_seconds, 0..=3600)?;
        within("finalists", *finalists, 0..=4)?;
        for team in teams {
            within("the length of a team's name", team.chars().count(), 1..=24)?;
        }
        within("arena.width", arena.width, 12.0..=400.0)?;
        within("arena.height", arena.height, 8.0..=400.0)?;
        within("arena.goal", arena.goal, 1.5..=arena.height - 1.0)?;
        for &[x, y, radius] in &arena.bumpers {
            within("a bumper's x", x, -arena.width / 2.0..=arena.width / 2.0)?;
            within("a bumper's y", y, -arena.height / 2.0..=arena.height / 2.0)?;
            within("a bumper's radius", radius, 0.05..=BUMPER_RADIUS)?;
        }
        let Some(quiz) = quiz else { return Ok(()) };
        for text in quiz.choices.iter().chain([&quiz.question]) {
            within("the length of a quiz's text", text.chars().count(), 1..=200)?;
        }
        within("the number of quiz.choices", quiz.choices.len(), 2..=16)?;
        within("quiz.seconds", quiz.seconds, 1..=3600)?;
        within("quiz.prizes", quiz.prizes, 1..=50)
    }
}

impl Arena {
    /// The bumpers that come within `reach` of a point, each with its index.
    pub fn bumpers_near(
        &self,
        [x, y]: [f32; 2],
        reach: f32,
    ) -> impl Iterator<Item = (usize, Bumper)> {
        let first = self.bumpers.partition_point(|it| it[0] < x - reach - BUMPER_RADIUS);
        let rest = self.bumpers.iter().copied().enumerate().skip(first);
        let strip = rest.take_while(move |(_, it)| it[0] <= x + reach + BUMPER_RADIUS);
        strip.filter(move |(_, it)| (it[0] - x).abs().max((it[1] - y).abs()) <= reach + it[2])
    }
}
