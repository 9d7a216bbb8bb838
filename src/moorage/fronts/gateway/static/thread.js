// The view of one thread.

import { Composer } from "./composer.js";
import { arrange, backLink, button, fill, h, listIn, speak } from "./dom.js";
import { gateway } from "./gateway.js";
import { LiveThread } from "./live.js";
import { flush, post, remove, unsent } from "./outbox.js";
import { question } from "./questions.js";
import { titleOf } from "./text.js";
import { Transcript } from "./transcript.js";

const MOST_WARNINGS = 3;
const SPOKEN_LENGTH = 600;

export class ThreadView {
  #live;
  #transcript;
  #listed;
  #composer;
  #cards = new Map();
  #warnings = [];
  #title = h("h1");
  #facts = h("p.facts");
  #rename = button("Rename", () => this.#beginRenaming(), ".quiet");
  #archive = button("Archive", () => this.#toggleArchived(), ".quiet");
  #questions = h("div.questions");
  #notes = h("div.notes", { "aria-live": "polite" });
  #showNotes = listIn(this.#notes, (note) => this.#note(note));
  #activity = h("span.activity");
  #stop = button("Stop", () => this.interrupt(), ".danger");
  #queue = button("Queue", () => this.#send(true));
  #submit = button("Send", () => this.#send(false), ".primary");

  /** `listed` gives what the list knows of the thread, which is all that is known of one that cannot be resumed. */
  constructor(id, listed, signal) {
    this.#listed = listed;
    this.#transcript = new Transcript((before) => this.#attempt(this.#live.messagesBefore(before)), signal);
    this.#composer = new Composer(id, (withAlt) => this.#send(withAlt));
    const view = {
      changed: () => this.#draw(),
      subscribed: () => this.#flush(),
      gone: () => this.#takeBack(unsent(id)),
      warn: (text) => this.#warn(text),
      ended: ({ outcome, text, error }) => speak(`Turn ${outcome}. ${(error ?? text ?? "").slice(0, SPOKEN_LENGTH)}`),
    };
    this.#live = new LiveThread(id, this.#transcript, view, signal);
    const actions = h("div.actions", this.#activity, this.#stop, this.#queue, this.#submit);
    this.element = h(
      "div.view.thread",
      h("header.bar", backLink(), h("div.heading", this.#title, this.#facts), this.#rename, this.#archive),
      this.#transcript.element,
      h("div.dock.column", this.#notes, this.#questions, h("div.composer", this.#composer.field, actions)),
    );
    this.#draw();
    if (gateway.isOpen) this.#live.resume();
  }

  interrupt() {
    const { running, execution_generation } = this.#live.state ?? {};
    if (running) this.#attempt(this.#live.call("session.interrupt", { execution_generation }));
  }

  get #info() {
    return this.#live.isSubscribed ? this.#live.state.info : (this.#listed() ?? this.#live.state?.info);
  }

  #draw() {
    const { state, isSubscribed, problem, id } = this.#live;
    const info = this.#info;
    const isRunning = Boolean(isSubscribed && state.running);
    if (info) {
      const { context_tokens: used, context_window: room } = info.usage ?? {};
      const fullness = used && room && `${Math.round((100 * used) / room)}% of context`;
      const facts = [info.cwd, [info.model, info.effort].filter(Boolean).join(" "), info.sandbox, fullness];
      this.#title.textContent = titleOf(info);
      fill(
        this.#facts,
        facts.filter(Boolean).map((fact) => h("span", { title: fact }, fact)),
      );
      this.#archive.textContent = info.archived ? "Unarchive" : "Archive";
    }
    this.#rename.hidden = this.#archive.hidden = !info;
    this.#stop.hidden = this.#queue.hidden = !isRunning;
    this.#submit.textContent = isRunning ? "Steer" : "Send";
    this.#composer.field.placeholder = isRunning ? "Steer this turn, or queue the next" : "Write a message";
    this.#activity.textContent = isRunning ? this.#whatItDoes() : "";
    this.#activity.dataset.status = state?.prompts.length ? "waiting" : "active";
    this.#showNotes([
      ...(problem ? [{ label: "Closed", text: problem, isProblem: true }] : []),
      ...this.#warnings.map((text) => ({ label: "Warning", text, isWarning: true })),
      ...(isRunning ? this.#live.steers : []).map(({ text }, index) => ({ label: "Steering", text, index })),
      ...(state?.pending ?? [])
        .filter(({ status }) => status === "queued")
        .map(({ admission_id, text }) => ({ label: "Queued", text, admission_id })),
      ...(isSubscribed ? [] : unsent(id)).map((input) => ({ label: "Not sent yet", ...input })),
    ]);
    if (state)
      this.#transcript.markAsking(
        state.admission_id,
        state.prompts.map((prompt) => prompt.tool_call_id),
      );
    this.#drawQuestions(problem ? [] : (state?.prompts ?? []));
  }

  #whatItDoes() {
    const { prompts, admission_id } = this.#live.state;
    if (prompts.length) return "Waiting for you";
    const todos = this.#transcript.find({ role: "plan", admission_id })?.todos ?? [];
    const index = todos.findIndex(({ status }) => status === "in_progress");
    return index < 0 ? "Working" : `${index + 1}/${todos.length} ${todos[index].content}`;
  }

  #note({ label, text, admission_id, input_id, isWarning, isProblem }) {
    const dismiss = () => {
      this.#warnings = this.#warnings.filter((each) => each !== text);
      this.#draw();
    };
    return h(
      isWarning || isProblem ? "div.note.warning" : "div.note",
      h("strong", label),
      h("span", text),
      admission_id &&
        button("Withdraw", () => this.#attempt(this.#live.call("prompt.cancel", { admission_id })), ".quiet"),
      input_id && button("Withdraw", () => this.#takeBack([{ input_id, text }]), ".quiet"),
      isWarning && button("Dismiss", dismiss, ".quiet"),
      isProblem && button("Reopen", () => this.#live.resume(), ".quiet"),
    );
  }

  // A card stays as it is while its question is open, since it may hold a half-filled form.
  #drawQuestions(prompts) {
    const earlier = this.#cards;
    const hadFocus = this.#questions.contains(document.activeElement);
    this.#cards = new Map(
      prompts.map((prompt) => [prompt.prompt_id, earlier.get(prompt.prompt_id) ?? this.#card(prompt)]),
    );
    arrange(this.#questions, [...this.#cards.values()]);
    if (!earlier.has(prompts[0]?.prompt_id)) this.#questions.scrollTop = 0;
    if (hadFocus && !this.#questions.contains(document.activeElement)) {
      (this.#questions.firstElementChild ?? this.element.querySelector(".scroller")).focus();
    }
  }

  #card(prompt) {
    const { admission_id, info } = this.#live.state;
    const { prompt_id, execution_generation, tool_call_id } = prompt;
    const respond = (method, answer) =>
      this.#attempt(this.#live.call(method, { prompt_id, execution_generation, ...answer }));
    const card = question(
      prompt,
      this.#transcript.find({ role: "tool", admission_id, tool_call_id }),
      info.cwd,
      respond,
    );
    speak(`${card.getAttribute("aria-label")} ${(prompt.command || prompt.description || "").slice(0, SPOKEN_LENGTH)}`);
    return card;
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
    if (this.#live.isSubscribed) return this.#flush();
    this.#draw();
    // Nothing else would reopen a closed thread, or find out that it is gone.
    if (this.#live.problem) this.#live.resume();
  }

  #takeBack(inputs) {
    for (const input of inputs.toReversed()) if (remove(this.#live.id, input)) this.#composer.giveBack(input.text);
    this.#draw();
  }

  #flush() {
    flush(this.#live.id, (text, error) => this.#refused(text, error));
  }

  #refused(text, error) {
    this.#composer.giveBack(text);
    this.#warn(error.message);
  }

  #warn(text) {
    this.#warnings = [...this.#warnings.filter((each) => each !== text), text].slice(-MOST_WARNINGS);
    this.#draw();
  }

  #attempt(work) {
    return work.catch((error) => this.#warn(error.message));
  }

  #beginRenaming() {
    const field = h("input.new-title", {
      value: this.#info.title ?? "",
      "aria-label": "Title",
      onblur: () => field.replaceWith(this.#title),
    });
    field.addEventListener("keydown", (event) => {
      if (!["Enter", "Escape"].includes(event.key) || event.isComposing) return;
      event.preventDefault();
      event.stopPropagation();
      const title = field.value.trim();
      if (event.key === "Enter" && title) this.#attempt(this.#live.mutate("rename", { title }));
      this.#rename.focus();
    });
    this.#title.replaceWith(field);
    field.focus();
    field.select();
  }

  #toggleArchived() {
    const archived = !this.#info.archived;
    if (archived && this.#live.state?.running && !confirm("Its turn will go on running. Archive it anyway?")) return;
    this.#attempt(this.#live.mutate("archive", { archived }).then(() => archived && location.assign("#/")));
  }
}
