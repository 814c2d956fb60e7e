//! The sealed quiz. When it has closed, the backend sends the answer as an operator's command, and
//! the prizes are drawn among those who chose it.

use hushnet::{DrawFrom, PlayerId, Poll, Tick};
use serde::{Deserialize, Serialize};

use crate::{Ball, Command, rules::Report, setup::Quiz};

/// The id of the quiz's poll.
pub const QUIZ_POLL: u64 = 1;
/// The id of the prize draw. The draws of the breaks count from 1.
const PRIZE_DRAW: u64 = 0;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum QuizState {
    Open { choices: u8, ticks_left: u64 },
    AwaitingAnswer,
    Drawing { answer: u8 },
    Over { answer: u8, winners: Vec<PlayerId> },
}

impl QuizState {
    pub fn new(quiz: &Quiz) -> Self {
        Self::Open { choices: quiz.choices.len() as u8, ticks_left: u64::MAX }
    }

    pub fn poll(&self) -> Option<Poll> {
        let Self::Open { choices, ticks_left } = *self else { return None };
        let poll = Poll::new(QUIZ_POLL, choices).sealed();
        // The quiz's length is not known before its first tick.
        Some(if ticks_left == u64::MAX { poll } else { poll.closes_in(ticks_left) })
    }

    /// Whether the quiz goes on without any command.
    pub fn is_running(&self) -> bool {
        matches!(self, Self::Open { .. } | Self::Drawing { .. })
    }

    pub fn tick(&mut self, cx: &mut Tick<'_, Ball>, quiz: &Quiz) {
        match self {
            Self::Open { ticks_left: 0, .. } => {
                Report::QuizClosed { poll: QUIZ_POLL }.send(cx);
                *self = Self::AwaitingAnswer;
            }
            Self::Open { ticks_left, .. } => {
                *ticks_left = (*ticks_left).min(u64::from(quiz.seconds * cx.rate())) - 1;
            }
            Self::AwaitingAnswer => {
                let mut answers = cx.operator_commands().map(|&Command::Answer(answer)| answer);
                if let Some(answer) = answers.find(|&it| usize::from(it) < quiz.choices.len()) {
                    let right = DrawFrom::Voters { poll: QUIZ_POLL, choice: answer };
                    cx.draw(PRIZE_DRAW, right, quiz.prizes).expect("the setup limits the prizes");
                    *self = Self::Drawing { answer };
                }
            }
            &mut Self::Drawing { answer } => {
                let Some(drawn) = cx.drawn().find(|drawn| drawn.id() == PRIZE_DRAW) else { return };
                for (place, &player) in (1..).zip(drawn.winners()) {
                    Report::Prize { place, player }.send(cx);
                }
                *self = Self::Over { answer, winners: drawn.winners().to_vec() };
            }
            Self::Over { .. } => {}
        }
    }
}
