// The line of a thread's goal, with its budget and its buttons.

import { unarm } from "../base/clicks.js";
import { button, h, listIn } from "../base/dom.js";
import { visible } from "../base/text.js";

const STATUSES = { budgetLimited: "out of budget", usageLimited: "at the provider's limit" };
const WORDS = { pause: { status: "paused" }, resume: { status: "active" }, clear: { clear: true } };
const USAGE = "/goal takes an objective, or pause, resume, clear, or budget and a number of tokens.";

export class Goal {
  #live;
  #notes;
  #actsOn = null;
  #text = h("span");
  #facts = h("small.faint");
  #label = h("strong");
  #buttons = h("fieldset");
  #showButtons = listIn(this.#buttons, (label) =>
    button(label, () => this.#notes.attempt(this.command(label.toLowerCase())), ".quiet"),
  );
  element = h("div.goal", { hidden: true }, this.#label, this.#text, this.#facts, this.#buttons);

  constructor(live, notes) {
    this.#live = live;
    this.#notes = notes;
  }

  draw() {
    const goal = this.#live.isSubscribed && this.#live.state.info.goal;
    this.element.hidden = !goal;
    if (!goal) return;
    const { objective, status, reason, tokens_used, token_budget } = goal;
    const budget = token_budget ? ` of ${token_budget.toLocaleString()}` : "";
    this.#facts.textContent = `${tokens_used.toLocaleString()}${budget} tokens`;
    if (this.#actsOn === `${status} ${objective}`) return;
    this.#actsOn = `${status} ${objective}`;
    this.#label.textContent = `Goal ${STATUSES[status] ?? status}`;
    this.#text.replaceChildren(...visible(reason ? `${objective} (${reason})` : objective));
    this.#text.title = objective;
    const canResume = ["paused", "blocked", "usageLimited"].includes(status);
    this.#showButtons([status === "active" ? "Pause" : canResume && "Resume", "Clear"].filter(Boolean));
    unarm(this.#buttons);
  }

  /** Carries out the words after /goal. */
  async command(words) {
    const [isBudget, tokens] = /^budget(?:\s+(\S+))?$/i.exec(words) ?? [];
    if (!words || (isBudget && !/^\d[\d,_]*$/.test(tokens ?? ""))) throw new Error(USAGE);
    const word = words.toLowerCase();
    const change = Object.hasOwn(WORDS, word) ? WORDS[word] : { objective: words, status: "active" };
    await this.#live.call("session.goal", isBudget ? { token_budget: Number(tokens.replace(/\D/g, "")) } : change);
  }
}
