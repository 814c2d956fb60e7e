// The name field. It shows exactly the name that the game gets.

import { find, notify } from "./dom.js";
import { recall, remember } from "./memory.js";
import { keepOption, params } from "./options.js";
import { say } from "./texts.js";

/** @import { Client } from "../types.js" */

/** The server's limit on a name, in UTF-8. */
const NAME_BYTES = 32;
/** What the server refuses in a name: control characters, line separators and bidirectional controls. */
const UNPRINTABLE = /[\p{Cc}\p{Cs}\u2028-\u202e\u2066-\u2069]/gu;

/**
 * The longest start of a text that is a valid name. No letter or emoji is cut in two.
 * @param {string} text
 */
function fit(text) {
  const printable = text.replace(UNPRINTABLE, "");
  const { read } = new TextEncoder().encodeInto(printable, new Uint8Array(NAME_BYTES));
  return printable.slice(0, new Intl.Segmenter().segment(printable).containing(read)?.index);
}

/** @param {Client} client */
export function offerName(client) {
  const field = find("name", HTMLInputElement);
  const apply = () => {
    const name = fit(field.value);
    if (name !== field.value) {
      if (name !== field.value.replace(UNPRINTABLE, "")) notify(say("nameFull"));
      field.value = name;
    }
    client.setName(name.trim());
  };
  const keep = () => {
    apply();
    remember("localStorage", "name", field.value);
    keepOption("name", null);
  };
  field.placeholder = say("name");
  field.value = params.get("name") ?? String(recall("localStorage", "name") ?? "");
  apply();
  // Changing the field would end an input method's composition.
  field.oninput = (event) => !(event instanceof InputEvent && event.isComposing) && keep();
  field.addEventListener("compositionend", keep);
}
