// The look of Ball: a pitch between two stands, with a scoreboard above it.

import { drawBanner, drawNews, drawScoreboard, drawStands } from "./boards.js";
import { COLORS, HEIGHT, WIDTH, drawPitch } from "./pitch.js";

/** @import { Frame, MakeSkin, Skin } from "./types.js" */
/** @import { Picture } from "./pitch.js" */

const REDUCED_MOTION = matchMedia("(prefers-reduced-motion: reduce)");
const SIDE_POLL = "0";
const QUIZ_POLL = "1";
/** How long a goal is celebrated, in milliseconds. */
const CELEBRATION = 1800;
/** How long the quiz's result is shown, in milliseconds. */
const QUIZ_RESULT = 8000;
/** The seconds before a goal that are replayed, and the seconds after it at which that starts. */
const [REPLAYED, REPLAY_AFTER] = [2, 1.2];

/**
 * Plays a tone that slides from one pitch to another.
 * @param {AudioContext | null} audio
 * @param {[from: number, to: number, seconds: number]} tone
 */
function play(audio, [from, to, seconds]) {
  if (!audio) return;
  const end = audio.currentTime + seconds;
  const oscillator = new OscillatorNode(audio, { type: "triangle", frequency: from });
  const volume = new GainNode(audio, { gain: 0.12 });
  oscillator.frequency.exponentialRampToValueAtTime(to, end);
  volume.gain.exponentialRampToValueAtTime(0.001, end);
  oscillator.connect(volume).connect(audio.destination);
  oscillator.start();
  oscillator.stop(end);
}

/**
 * The line that announces the quiz's answer.
 * @param {Frame<Picture>} frame
 */
function quizResult({ view: { quiz }, closedPolls }) {
  if (!quiz || quiz.answer === null) return null;
  const votes = closedPolls.find(({ id }) => id === QUIZ_POLL)?.votes ?? [];
  const total = votes.reduce((sum, count) => sum + count, 0);
  return `The answer: ${quiz.choices[quiz.answer]}. ${votes[quiz.answer] ?? 0} of ${total} knew it.`;
}

/** @param {Picture} view */
function fullTime({ teams, score: [home, away] }) {
  return home === away ? "A draw" : `${teams[home > away ? 0 : 1]} win`;
}

/** @type {MakeSkin} */
export default (client) => {
  let goal = { team: 0, at: -Infinity, tick: 0 };
  let quizShownAt = Infinity;
  /** The tick of a goal that has not been replayed yet. */
  let goalTick = Infinity;
  const team = /** @type {{ team?: unknown } | null} */ (client.ticketData)?.team;
  /** @type {Skin<Picture>} */
  const skin = {
    title: "Ball",
    width: WIDTH,
    height: HEIGHT,
    goal: "Score goals, or point to steer the wind.",
    controls: "Arrows run, and the space bar kicks.",
    // The servers keep the past, so the game's state needs no record of it.
    highlight({ view, tick, tickRate }) {
      const isGoal = view.effects.some((effect) => effect !== "Whistle" && "Goal" in effect);
      if (isGoal && view.phase === "round") goalTick = tick;
      if (tick < goalTick + REPLAY_AFTER * tickRate) return null;
      const [to, isFresh] = [goalTick - 2, tick < goalTick + 3 * REPLAY_AFTER * tickRate];
      goalTick = Infinity;
      return isFresh && to > 0 ? { from: to - REPLAYED * tickRate, to, speed: 0.5 } : null;
    },
    cheers: ["Cheer for your team"],
    pointing: true,
    ballot: ({ view }, { id }) =>
      id === SIDE_POLL || !view.quiz
        ? { question: "Pick your team", choices: view.teams }
        : { question: view.quiz.question, choices: view.quiz.choices },
    reservation: ({ view }) =>
      (team === 0 || team === 1) && view.phase !== "over" ? `You play for ${view.teams[team]}` : null,
    draw(pen, frame, audio) {
      const [{ view }, now] = [frame, performance.now()];
      // Decorations stand still with the game, and for a viewer who has asked for less motion.
      const animated = REDUCED_MOTION.matches ? 0 : (1000 * frame.tick) / frame.tickRate;
      for (const effect of view.effects) {
        if (effect === "Whistle") play(audio, [2100, 1900, 0.5]);
        else if ("Kick" in effect) play(audio, [180, 60, 0.12]);
        else {
          goal = { team: effect.Goal, at: now, tick: frame.tick };
          play(audio, [330, 990, 0.7]);
        }
      }
      drawPitch(pen, frame, animated);
      drawStands(pen, frame, now, animated);
      drawScoreboard(pen, view);

      const quiz = quizResult(frame);
      if (quiz) quizShownAt = Math.min(quizShownAt, now);
      if (view.quiz?.winners?.includes(frame.me)) drawNews(pen, `You have won a prize! ${quiz}`);
      else if (view.quiz?.secondsLeft) drawNews(pen, "Answer the quiz: you have one try for a prize.");
      else if (quiz && now - quizShownAt < QUIZ_RESULT) drawNews(pen, quiz);
      if (view.phase === "over") drawBanner(pen, fullTime(view), "Full time", "#fff");
      else if (now - goal.at < CELEBRATION && frame.tick >= goal.tick) {
        const detail = view.phase === "round" ? view.teams[goal.team] : "Goals in the break do not count";
        drawBanner(pen, "GOAL!", detail, COLORS[goal.team]);
      }
    },
  };
  return skin;
};
