// Puts the viewer's situation into words. The badge, the curtain and the seat's panel all come from here.

import { HushnetError } from "../hushnet.js";
import { announce, find, write } from "./dom.js";
import { LinkError, settings } from "./options.js";
import { clock, figure, say, sayIfAny } from "./texts.js";

/** @import { Situation } from "../types.js" */
/**
 * @typedef {object} Curtain
 * @property {string} headline
 * @property {string} [detail]
 * @property {string} [cause] The error's own message, for the organisers.
 * @property {string} [reload] The label of a button that reloads the page.
 * @property {boolean} [offersSignIn]
 */
/**
 * What only the page knows of the situation.
 * @typedef {object} Extras
 * @property {string | null} [reservation] The skin's heading for a viewer whose seat is reserved.
 * @property {boolean} [isIdle] Whether the page is about to give up the seat.
 * @property {boolean} [isUpdating] Whether the page is about to reload into a new version.
 * @property {string} [cause] Why the page cannot connect, if the organisers must mend that.
 */

/** @param {Situation} situation */
export function isMoving({ show }) {
  return show === "live" || show === "delayed" || show === "replay";
}

/**
 * Whether nothing arrives from the host, so that counts and polls are out of date.
 * @param {Situation} situation
 */
export function isCutOff({ show }) {
  return show === "reconnecting" || show === "waitingForHost";
}

/** @param {Situation} situation */
export function wantsSeat({ seat }) {
  return seat === "joining" || seat === "queued" || seat === "seated";
}

/** @param {Situation} situation */
function badgeOf({ show, delay, error }) {
  if (show === "delayed" || show === "heldBack")
    return say("badgeDelayed", { seconds: figure(Math.ceil(delay / 1000)) });
  if (show === "waitingForHost" || (error instanceof HushnetError && error.kind === "NoSuchArea"))
    return say("badgeWaiting");
  if (error instanceof HushnetError && error.denial) return say("badgeDenied");
  return sayIfAny(`badge${show[0].toUpperCase()}${show.slice(1)}`);
}

/**
 * @param {Error | null} error
 * @returns {Curtain}
 */
function refusalOf(error) {
  const cause = error?.message;
  if (error instanceof LinkError) return { headline: say("badLink"), cause };
  const { kind = "", denial = null, reason = "" } = error instanceof HushnetError ? error : {};
  const given = reason && say("reason", { reason });
  if (denial === "banned") return { headline: say("banned"), detail: given };
  if (denial === "kicked") return { headline: say("kicked"), detail: given, reload: say("rejoin") };
  if (denial) {
    const offersSignIn = Boolean(settings.signIn);
    return {
      headline: sayIfAny(denial),
      detail: say(offersSignIn ? "signInDetail" : "ticketDetail"),
      offersSignIn,
    };
  }
  if (kind === "Denied") return { headline: say("misconfigured"), detail: say("failedDetail"), cause };
  if (kind === "NoSuchArea") return { headline: say("noArea"), detail: say("noAreaDetail") };
  if (kind === "Replaced")
    return { headline: say("replaced"), detail: say("replacedDetail"), reload: say("watchHere") };
  return { headline: say("failed"), detail: say("failedDetail"), cause, reload: say("reload") };
}

/**
 * @param {Situation} situation
 * @param {Extras} extras
 * @returns {Curtain | null}
 */
function curtainOf({ show, resumesIn, error }, { isUpdating, cause }) {
  const time = clock(resumesIn ?? 0);
  if (show === "live" || show === "delayed" || show === "replay") return null;
  if (isUpdating) return { headline: say("updating") };
  if (show === "refused") return refusalOf(error);
  return {
    headline: say(show, { time }),
    detail: show === "heldBack" ? say("heldBackDetail", { time }) : "",
    cause,
  };
}

/**
 * @param {Situation} situation
 * @param {Extras} extras
 * @param {boolean} hasPicture
 */
function standingOf(situation, { reservation, isIdle }, hasPicture) {
  const { show, seat, queuePosition } = situation;
  switch (seat) {
    case "unavailable":
      return hasPicture ? say("seatRecording") : show === "connecting" ? "" : say("seatNone");
    case "joining":
      return say("seatJoining");
    case "queued":
      return queuePosition === 1
        ? say("seatNext")
        : say("seatQueued", { position: figure(queuePosition ?? 0) });
    case "seated":
      return isMoving(situation)
        ? (reservation ?? say(isIdle ? "seatIdle" : "seatPlaying"))
        : say("seatWaiting");
    default:
      if (!situation.mayPlay) return say("seatNoRight");
      if (isCutOff(situation)) return say("seatLater");
      return say(matchMedia("(pointer: coarse)").matches ? "seatInviteTouch" : "seatInvite");
  }
}

/**
 * @param {Situation} situation
 * @param {Extras} extras
 */
export function showSituation(situation, extras = {}) {
  const { show, seat } = situation;
  const { dataset } = document.body;
  const hasPicture = show !== "refused" && dataset.picture !== undefined;
  const [badge, curtain] = [badgeOf(situation), curtainOf(situation, extras)];
  write(find("state"), badge);
  find("curtain").hidden = !curtain;
  for (const part of /** @type {const} */ (["headline", "detail", "cause", "reload"]))
    write(find(part), curtain?.[part] ?? "");
  find("reload").hidden = !curtain?.reload;
  find("sign-in").hidden = !curtain?.offersSignIn;
  if (curtain?.offersSignIn) find("sign-in", HTMLAnchorElement).href = settings.signIn ?? "";

  write(find("standing"), standingOf(situation, extras, hasPicture));
  write(find("step"), say(seat === "seated" ? "stepOut" : wantsSeat(situation) ? "cancel" : "play"));
  find("name", HTMLInputElement).disabled = seat !== "watching";
  find("name").hidden = Boolean(extras.reservation);
  find("standing").classList.toggle("warning", Boolean(extras.isIdle));
  document.body.toggleAttribute("data-watch-only", seat === "watching" && !situation.mayPlay);
  document.body.toggleAttribute("data-cut-off", isCutOff(situation));

  // A countdown is announced when it starts, and not at each second.
  if (dataset.state !== show || dataset.seat === undefined)
    announce(curtain ? `${curtain.headline} ${curtain.detail ?? ""}` : badge);
  if (dataset.state !== show || dataset.seat !== seat) Object.assign(dataset, { state: show, seat });
}
