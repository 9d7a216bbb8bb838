// The list of a thread's background commands.

import { unarm } from "../base/clicks.js";
import { arrange, button, fill, h, listIn, outsideLink } from "../base/dom.js";
import { showOutput } from "../base/output.js";
import { counted, duration, megabytes, terminalText, visible } from "../base/text.js";

const REFRESH_MS = 2000;

/** As the machine reaches them, which may differ from what the command says in its private localhost. */
const portsOf = ({ ports, published }) => ports.map((port) => published[port] ?? port);

function commandRow(stop) {
  const [line, ports, facts] = [h("code"), h("span.ports"), h("span.faint")];
  const output = h("pre.output", { tabindex: 0, "aria-label": "Latest output" });
  const stopButton = button("Stop", () => stop(stopButton), ".quiet.danger");
  stopButton.setAttribute("aria-label", "Stop the command");
  // On another machine than the daemon's, a link would lead to the wrong one.
  const isHere = ["127.0.0.1", "localhost"].includes(location.hostname);
  const port = (number) => (isHere ? outsideLink(`http://localhost:${number}`, `:${number}`) : h("span", `:${number}`));
  const showPorts = listIn(ports, port);
  function show(command) {
    if (!line.firstChild) fill(line, visible(command.command.slice(0, 2000))).title = command.cwd;
    showPorts(portsOf(command));
    const ms = Math.max(0, Date.now() - command.started_at * 1000);
    const age = duration(ms).replace(/\.\d/, "");
    facts.textContent = `${command.has_exited ? "left behind · " : ""}${megabytes(command.memory_bytes)} · ${age}`;
    showOutput(output, terminalText(command.output));
  }
  return { element: h("div.running", h("div", line, ports, facts, stopButton), output), show };
}

export class Commands {
  #live;
  #notes;
  #rows = new Map();
  #isAsking = false;
  #isOutdated = false;
  /** Whether a call has begun that may yet go into the background. */
  #expects = false;
  #summary = h("summary");
  #list = h("fieldset");
  element = h("details.commands", { hidden: true, ontoggle: () => this.#showLatest() }, this.#summary, this.#list);

  constructor(live, notes, signal) {
    this.#live = live;
    this.#notes = notes;
    const isWanted = () => !document.hidden && (this.#rows.size || this.#expects);
    const timer = setInterval(() => isWanted() && this.refresh(), REFRESH_MS);
    signal.addEventListener("abort", () => clearInterval(timer));
  }

  draw() {
    if (!this.#live.isSubscribed) this.#show([]);
  }

  hear({ type, payload }) {
    if (type === "tool.start" && payload.kind === "command") this.#expects = true;
    if (type === "message.complete" || (type === "tool.complete" && this.#rows.size)) this.refresh();
  }

  async refresh() {
    this.#isOutdated = true;
    if (this.#isAsking) return;
    this.#isAsking = true;
    while (this.#isOutdated && this.#live.isSubscribed) {
      this.#isOutdated = false;
      const { commands } = await this.#live.call("session.commands").catch(() => ({})); // the next try will tell
      if (commands && this.#live.isSubscribed) this.#show(commands);
      this.#expects = this.#live.state.running;
    }
    this.#isAsking = false;
  }

  #show(commands) {
    const earlier = this.#rows;
    const build = (id) => commandRow((stopButton) => this.#stop(id, stopButton));
    this.#rows = new Map(commands.map(({ id }) => [id, earlier.get(id) ?? build(id)]));
    if (String([...earlier.keys()]) !== String([...this.#rows.keys()])) unarm(this.#list);
    arrange(
      this.#list,
      Array.from(this.#rows.values(), (row) => row.element),
    );
    for (const command of commands) this.#rows.get(command.id).show(command);
    const ports = commands.flatMap(portsOf).map((port) => `:${port}`);
    this.#summary.textContent = [counted(commands.length, "background command"), ...ports].join(" · ");
    this.element.hidden = !commands.length;
  }

  #showLatest() {
    for (const output of this.#list.querySelectorAll(".output")) output.scrollTop = output.scrollHeight;
  }

  async #stop(id, stopButton) {
    stopButton.disabled = true;
    await this.#notes.attempt(this.#live.call("session.commands.stop", { id }));
    await this.refresh();
    stopButton.disabled = false;
  }
}
