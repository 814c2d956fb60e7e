// Picks the skin for whichever stock game the server runs.

import { arcade } from "./arcade.js";
import { plaza } from "./plaza.js";

/** @type {import("./types.js").MakeSkin} */
export default (client) => (client.game.startsWith("plaza/") ? plaza(client) : arcade());
