// A thread's messages. Earlier ones are fetched and drawn only on request, and changes are drawn once a frame.

import { arrange, button, h } from "../base/dom.js";
import { entryFor } from "./messages.js";

export const AT_ONCE = 120;
const NEAR_END_PX = 40;
const KEPT_OUTPUT = 200_000;
const OPEN = ["running", "waiting", "unknown"];

function keyOf(message) {
  if (message.role === "tool") return `tool ${message.admission_id} ${message.tool_call_id}`;
  return message.role === "plan" ? `plan ${message.admission_id}` : message.id;
}

const isLoose = (message) => message.isPartial || OPEN.includes(message.status);
const keyed = (messages) => messages.map((message) => [keyOf(message), message]);

export class Transcript {
  #messages = new Map();
  #entries = new Map();
  #changed = new Set();
  #cwd = "";
  #first = 0;
  /** The cursor for the messages that have not been fetched, if there are any. */
  #before = null;
  #source;
  #follows = true;
  #lastTop = 0;
  #frame = 0;
  #list = h("div.entries");
  #earlier = button("Show earlier messages", () => this.#showEarlier(), ".quiet.earlier");
  #toEnd = button("↓ Latest", () => this.follow(), ".to-end");
  #scroller = h(
    "section.scroller",
    { tabindex: 0, "aria-label": "Transcript", onscroll: () => this.#scrolled() },
    h("div.column", this.#earlier, this.#list),
  );
  element = h("div.transcript", this.#scroller, this.#toEnd);

  /** `source` has `image(params)`, and `messagesBefore(before)`, which gives nothing if it has failed and said so. */
  constructor(source, signal) {
    this.#source = source;
    this.#earlier.hidden = this.#toEnd.hidden = true;
    const sizes = new ResizeObserver(() => this.#stayAtEnd());
    sizes.observe(this.#list);
    sizes.observe(this.#scroller);
    signal.addEventListener("abort", () => sizes.disconnect());
    // What the user opens should grow downwards, from where they are looking.
    this.#list.addEventListener("click", ({ target }) => {
      if (!target.closest("summary")) return;
      this.#follows = false;
      requestAnimationFrame(() => requestAnimationFrame(() => this.#scrolled()));
    });
  }

  /** Whether a message or a call has begun and was never seen to end. */
  get hasLooseEnds() {
    return [...this.#messages.values()].some(isLoose);
  }

  /** The plan that the last turn proposed, if that turn ended well. */
  get lastProposal() {
    const last = [...this.#messages.values()].findLast(
      ({ role }) => !["assistant", "reasoning", "tool"].includes(role),
    );
    return last?.role === "proposal" && !last.isPartial ? last : null;
  }

  find(message) {
    return this.#messages.get(keyOf(message));
  }

  /** Takes the latest page. What comes before it stays if the two join up, since the user may be reading there. */
  reset({ messages, earlier: before }, cwd) {
    const earlier = this.#messages;
    const first = before && messages.find(({ role }) => role !== "plan"); // a plan keeps the place of its first form
    const joint = first ? [...earlier.keys()].indexOf(keyOf(first)) : -1;
    const kept = [...earlier].slice(0, Math.max(0, joint));
    const keeps = kept.length > 0 && !kept.some(([, message]) => isLoose(message));
    this.#cwd = cwd;
    this.#messages = new Map([...(keeps ? kept : []), ...keyed(messages)]);
    if (!keeps) this.#before = before;
    for (const [key, call] of this.#messages) {
      // The last moments before a crash may have reached this tab and not the disk.
      const seen = earlier.get(key)?.output;
      if (call.is_cut_off && seen) this.#messages.set(key, { ...call, result: seen, output: seen });
    }
    for (const key of this.#entries.keys()) {
      if (JSON.stringify(earlier.get(key)) !== JSON.stringify(this.#messages.get(key))) this.#changed.add(key);
    }
    this.#drawSoon();
  }

  put(message) {
    this.#messages.set(keyOf(message), message);
    this.#changed.add(keyOf(message));
    this.#drawSoon();
  }

  addText(role, id, text) {
    const known = this.#messages.get(id);
    this.put({ role, id, text: (known?.isPartial ? known.text : "") + text, isPartial: true });
  }

  addOutput(ids, text) {
    const call = this.find({ role: "tool", ...ids });
    if (call) this.put({ ...call, output: ((call.output ?? "") + text).slice(-KEPT_OUTPUT) });
  }

  /** Corrects the status of calls that have not ended. They may await approval, and without a `state` nobody knows. */
  markOpenCalls(state) {
    for (const call of this.#messages.values()) {
      if (!OPEN.includes(call.status)) continue;
      const isOfTurn = call.admission_id === state?.admission_id;
      const isAsked = isOfTurn && state.prompts.some((prompt) => prompt.tool_call_id === call.tool_call_id);
      const status = isAsked ? "waiting" : state ? "running" : "unknown";
      if (status !== call.status) this.put({ ...call, status });
    }
  }

  follow() {
    this.#follows = true;
    this.#stayAtEnd();
    this.#drawSoon();
  }

  #drawSoon() {
    this.#frame ||= requestAnimationFrame(() => this.#draw());
  }

  #draw() {
    this.#frame = 0;
    this.#noteScrollingUp();
    const keys = [...this.#messages.keys()];
    const latest = Math.max(0, keys.length - AT_ONCE);
    this.#first = this.#follows ? latest : Math.min(this.#first, latest);
    const shown = keys.slice(this.#first);
    const earlier = this.#entries;
    const build = (key) => entryFor(this.#messages.get(key), this.#cwd, this.#source.image);
    this.#entries = new Map(shown.map((key) => [key, earlier.get(key) ?? build(key)]));
    arrange(
      this.#list,
      Array.from(this.#entries.values(), (entry) => entry.element),
    );
    for (const [key, entry] of this.#entries) {
      if (this.#changed.has(key) || !earlier.has(key)) entry.show(this.#messages.get(key));
    }
    this.#changed.clear();
    this.#earlier.hidden = this.#first === 0 && !this.#before;
    this.#stayAtEnd();
  }

  async #fetchEarlier() {
    const before = this.#before;
    const page = await this.#source.messagesBefore(before);
    if (!page || before !== this.#before) return;
    const count = this.#messages.size;
    this.#messages = new Map([...keyed(page.messages), ...this.#messages]);
    this.#first += this.#messages.size - count;
    this.#before = page.earlier;
  }

  async #showEarlier() {
    if (this.#first < AT_ONCE && this.#before) await this.#fetchEarlier();
    const fromEnd = this.#scroller.scrollHeight - this.#scroller.scrollTop;
    this.#follows = false;
    this.#first = Math.max(0, this.#first - AT_ONCE);
    this.#draw();
    this.#scroller.scrollTop = this.#scroller.scrollHeight - fromEnd;
  }

  #stayAtEnd() {
    if (this.#follows) this.#scroller.scrollTop = this.#scroller.scrollHeight;
    this.#lastTop = this.#scroller.scrollTop;
    this.#toEnd.hidden = this.#follows || this.#gap() < NEAR_END_PX;
  }

  #gap() {
    return this.#scroller.scrollHeight - this.#scroller.scrollTop - this.#scroller.clientHeight;
  }

  // Growth also leaves a gap below, so only a move upwards ends following.
  #noteScrollingUp() {
    const isUp = this.#scroller.scrollTop < this.#lastTop && this.#gap() > 1;
    if (isUp) this.#follows = false;
    this.#lastTop = this.#scroller.scrollTop;
    return isUp;
  }

  #scrolled() {
    if (!this.#noteScrollingUp() && this.#gap() < NEAR_END_PX) this.#follows = true;
    this.#toEnd.hidden = this.#follows;
  }
}
