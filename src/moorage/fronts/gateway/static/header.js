// The bar above a thread: its title and facts, and what can be done with the thread as a whole.

import { backLink, button, fill, h } from "./dom.js";
import { titleOf } from "./text.js";

export class Header {
  #live;
  #listed;
  #attempt;
  #title = h("h1");
  #facts = h("p.facts");
  #rename = button("Rename", () => this.#beginRenaming(), ".quiet");
  #archive = button("Archive", () => this.#toggleArchived(), ".quiet");
  element = h("header.bar", backLink(), h("div.heading", this.#title, this.#facts), this.#rename, this.#archive);

  /** `listed` gives what the list knows of the thread, which is all that is known of one that cannot be resumed. */
  constructor(live, listed, notes) {
    this.#live = live;
    this.#listed = listed;
    this.#attempt = (work) => notes.attempt(work);
  }

  draw() {
    const info = this.#info;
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
  }

  get #info() {
    return this.#live.isSubscribed ? this.#live.state.info : (this.#listed() ?? this.#live.state?.info);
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
