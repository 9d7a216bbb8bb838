// A thread's composer with its buttons, and the way of a message from there to the thread.

import { Composer } from "./composer.js";
import { button, h } from "./dom.js";
import { flush, post, remove } from "./outbox.js";

export class Sending {
  #live;
  #transcript;
  #notes;
  #composer;
  #activity = h("span.activity");
  #stop = button("Stop", () => this.interrupt(), ".danger");
  #queue = button("Queue", () => this.#send(true));
  #submit = button("Send", () => this.#send(false), ".primary");

  constructor(live, transcript, notes) {
    this.#live = live;
    this.#transcript = transcript;
    this.#notes = notes;
    this.#composer = new Composer(live.id, (withAlt) => this.#send(withAlt));
    const actions = h("div.actions", this.#activity, this.#stop, this.#queue, this.#submit);
    this.element = h("div.composer", this.#composer.field, actions);
  }

  draw() {
    const { state, isSubscribed } = this.#live;
    const isRunning = Boolean(isSubscribed && state.running);
    this.#stop.hidden = this.#queue.hidden = !isRunning;
    this.#submit.textContent = isRunning ? "Steer" : "Send";
    this.#composer.field.placeholder = isRunning ? "Steer this turn, or queue the next" : "Write a message";
    this.#activity.textContent = isRunning ? this.#whatItDoes() : "";
    this.#activity.dataset.status = state?.prompts.length ? "waiting" : "active";
  }

  interrupt() {
    const { running, execution_generation } = this.#live.state ?? {};
    if (running) this.#notes.attempt(this.#live.call("session.interrupt", { execution_generation }));
  }

  /** Puts an input, which has `text` and may have `images`, back into the composer. */
  giveBack({ text }) {
    this.#composer.giveBack(text);
  }

  #whatItDoes() {
    const { prompts, admission_id } = this.#live.state;
    if (prompts.length) return "Waiting for you";
    const todos = this.#transcript.find({ role: "plan", admission_id })?.todos ?? [];
    const index = todos.findIndex(({ status }) => status === "in_progress");
    return index < 0 ? "Working" : `${index + 1}/${todos.length} ${todos[index].content}`;
  }

  async #send(queues) {
    const text = this.#composer.take();
    if (!text) return;
    const { state, isSubscribed, id } = this.#live;
    this.#transcript.follow();
    if (isSubscribed && state.running && !queues) {
      try {
        return await this.#live.steer(text);
      } catch (error) {
        const isTurnOver = ["session_idle", "stale_generation"].includes(error.reason);
        if (!isTurnOver) return this.#refused(text, error);
      }
    }
    post(id, text);
    if (this.#live.isSubscribed) return this.flush();
    this.#notes.draw();
    // Nothing else would reopen a closed thread, or find out that it is gone.
    if (this.#live.problem) this.#live.resume();
  }

  /** Moves inputs from the outbox to the composer. */
  takeBack(inputs) {
    for (const input of inputs.toReversed()) if (remove(this.#live.id, input)) this.#composer.giveBack(input.text);
    this.#notes.draw();
  }

  flush() {
    flush(this.#live.id, (text, error) => this.#refused(text, error));
  }

  #refused(text, error) {
    this.#composer.giveBack(text);
    this.#notes.warn(error.message);
  }
}
