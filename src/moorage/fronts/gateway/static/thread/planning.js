// Plan mode: its switch, and the offer to carry out the plan that the last turn proposed.

import { unarm } from "../base/clicks.js";
import { button, h } from "../base/dom.js";

export class Planning {
  #live;
  #transcript;
  #notes;
  #send;
  #offered = null;
  #taken = null;
  #accept = button("Carry it out", () => this.#notes.attempt(this.#carryOut()), ".primary");
  toggle = button("Plan", () => this.#notes.attempt(this.setMode(this.#isOn ? "default" : "plan")), ".quiet");
  element = h(
    "div.offer",
    { hidden: true },
    h("span", "The plan is ready. Write what to change, or leave plan mode and begin."),
    this.#accept,
  );

  /** `send` is given the text of a message to the thread. */
  constructor(live, transcript, notes, send) {
    this.#live = live;
    this.#transcript = transcript;
    this.#notes = notes;
    this.#send = send;
    this.toggle.title = "In plan mode the agent changes nothing, and proposes a plan";
  }

  get #isOn() {
    return this.#live.state?.info.mode === "plan";
  }

  draw() {
    const { isSubscribed, state } = this.#live;
    this.toggle.disabled = !isSubscribed;
    this.toggle.setAttribute("aria-pressed", this.#isOn);
    const plan = isSubscribed && !state.running && this.#isOn && this.#transcript.lastProposal?.id;
    if (plan && plan !== this.#offered) unarm(this.#accept);
    this.#offered = plan;
    this.element.hidden = !plan || plan === this.#taken;
  }

  async setMode(mode) {
    const endsLater = this.#live.state?.running && mode !== "plan"; // the daemon warns of the opposite
    await this.#live.mutate("settings", { mode });
    if (endsLater) this.#notes.warn("Plan mode is off from the next turn.", "next_turn");
  }

  async #carryOut() {
    this.#taken = this.#offered;
    this.draw();
    try {
      await this.setMode("default");
      this.#send("Carry out the plan.");
    } finally {
      this.#taken = null;
    }
  }
}
