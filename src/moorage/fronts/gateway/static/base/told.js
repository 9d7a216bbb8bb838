// What the user must still be able to read after leaving a thread. It stays at the top until it is dismissed.

import { unarm } from "./clicks.js";
import { button, byId, fill, h } from "./dom.js";
import { keep, recall } from "./kept.js";
import { visible } from "./text.js";

const told = () => recall("told") ?? [];

function show(texts) {
  const dismiss = (text) => () => show(told().filter((each) => each !== text));
  const line = (text) => h("div.note.whole", h("span", visible(text)), button("Dismiss", dismiss(text), ".quiet"));
  keep("told", texts);
  unarm(fill(byId("told"), texts.map(line)));
}

export const tell = (text) => show([...new Set([...told(), text])]);

show(told());
