// The QR code with which a stream's audience joins.

import { find } from "./dom.js";
import { publicLink, settings } from "./options.js";

/** @import { Client } from "../types.js" */

/** The light border that a scanner needs, in modules. */
const MARGIN = 4;

/**
 * @param {Client} client
 * @param {string} area
 */
export function showInvite(client, area) {
  const rows = client.qrCode(settings.joinLink ?? settings.signIn ?? publicLink({ area }));
  const canvas = find("code", HTMLCanvasElement);
  canvas.width = canvas.height = rows.length + 2 * MARGIN;
  const pen = canvas.getContext("2d");
  rows.forEach((row, y) => row.forEach((isDark, x) => isDark && pen?.fillRect(MARGIN + x, MARGIN + y, 1, 1)));
  find("invite").hidden = false;
}
