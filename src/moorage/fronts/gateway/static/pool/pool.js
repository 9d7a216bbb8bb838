// The view of the pool: each process, who holds it, its memory and its log.

import { arrange, backLink, button, fill, h, listIn, threadHref } from "../base/dom.js";
import { showOutput } from "../base/output.js";
import { counted, megabytes, origin, terminalText } from "../base/text.js";
import { Disconnected, gateway } from "../connection/gateway.js";
import { chart } from "./chart.js";

const WATCHED_MS = 2000;
const UNWATCHED_MS = 15_000;
const SOON_MS = [0, 300, 900];
const CHANGING = ["draining", "stopping", "starting"];

/** The daemon takes a sample when it is asked, so it spends nothing on this while no page is open. */
export function keepSampling() {
  const sample = () => gateway.call("pool.status").catch(() => {}); // a lost sample is a gap in the chart
  gateway.on("open", sample);
  setInterval(sample, UNWATCHED_MS);
}

function holder({ session_id, title, ...rest }) {
  const parts = [h("span", title), origin(rest) && h("span.faint", origin(rest))];
  return h("li", session_id ? h("a.chip", { href: threadHref(session_id) }, parts) : h("span.chip", parts));
}

/** One process, or the place for one. */
function processRow() {
  const [facts, memory, problem] = [h("div.process-facts"), h("div.memory"), h("pre.problem")];
  const holders = h("ul.holders", { "aria-label": "Held by" });
  const showHolders = listIn(holders, holder);
  const showFacts = listIn(facts, ({ state, failure, pid, sharing, reason, place }) =>
    h(
      "div",
      h(
        "p",
        h("span.badge", { "data-status": failure ? "failed" : state }, failure ?? state),
        pid && h("span.pid", `pid ${pid}`),
        h("span", sharing),
        h("span.faint", reason),
      ),
      place && h("p.faint.place", { title: place }, place),
    ),
  );
  function show(server) {
    const { state, failure, pid, sharing, reason, last_error } = server;
    const place = [
      server.environment && `${server.environment}:`,
      server.cwd && `${server.cwd} $`,
      server.url ?? server.command,
    ];
    showFacts([{ state, failure, pid, sharing, reason, place: place.filter(Boolean).join(" ") }]);
    showHolders(server.holders);
    fill(
      memory,
      server.memory_bytes != null && [
        h("strong", megabytes(server.memory_bytes)),
        chart(server.memory_history, server.memory_bytes),
      ],
    );
    const error = ((failure || state === "disabled") && last_error) || ""; // an earlier one is in the log
    if (problem.textContent !== error) problem.textContent = error;
  }
  return { element: h("div.process", h("div", facts, holders, problem), memory), show };
}

/** What has come of a restart, going by the rows of that name. Null while it is under way. */
function outcomeOf(servers) {
  if (servers.some(({ state, failure }) => !failure && CHANGING.includes(state))) return null;
  const failure = servers.find((each) => each.failure)?.failure;
  if (failure) return failure === "crashed" ? "It started, and crashed again." : "It failed to start.";
  if (servers.some(({ state }) => state === "ready")) return "Restarted.";
  return "No thread holds it, so it starts when one needs it.";
}

/** The processes of one name, which share a log and are restarted together. `refresh` reads the status anew. */
function serverCard(name, refresh) {
  const rows = [];
  let restartedAt = null;
  const restartButton = button("Restart", restart);
  const processes = h("div");
  const said = h("span.faint", { role: "status" });
  const log = h("pre.output", { tabindex: 0, "aria-label": `Log of ${name}` });
  const logBox = h("details.log", { ontoggle: readLog }, h("summary", "Log"), log);

  async function readLog() {
    if (!logBox.open) return;
    const shown = ({ text }) => terminalText(text) || "It has logged nothing yet.";
    showOutput(log, await gateway.call("pool.log", { server: name }).then(shown, (error) => error.message));
  }

  async function restart() {
    restartButton.disabled = true;
    try {
      await gateway.call("pool.restart", { server: name });
      restartedAt = performance.now();
      said.textContent = "Restarting.";
      for (const ms of SOON_MS) setTimeout(refresh, ms);
    } catch (error) {
      said.textContent = error.message;
    }
  }

  /** What is said of a restart stays only for as long as it is true. */
  function showOutcome(servers, askedAt) {
    const outcome = outcomeOf(servers);
    if (restartedAt === null) {
      if (said.textContent !== outcome) said.textContent = "";
    } else if (askedAt >= restartedAt) {
      const isDraining = servers.some(({ state }) => state === "draining");
      said.textContent = outcome ?? (isDraining ? "Restarting. Calls under way get 30 s." : "Restarting.");
      if (outcome) restartedAt = null;
    }
    restartButton.disabled = restartedAt !== null || servers.every(({ state }) => state === "disabled");
  }

  function show(servers, askedAt) {
    showOutcome(servers, askedAt);
    rows.length = servers.length;
    servers.forEach((server, index) => (rows[index] ??= processRow()).show(server));
    arrange(
      processes,
      rows.map((row) => row.element),
    );
    readLog();
  }

  const header = h("header", h("h2", name), said, restartButton);
  return { element: h("section.server", { "aria-label": name }, header, processes, logBox), show };
}

export function poolView(signal) {
  const [totals, list, warnings] = [h("div.totals"), h("div"), h("p.problem")];
  const empty = h("p.remark", "No MCP server is configured. Add one with ", h("code", "moorage mcp add"), ".");
  let cards = new Map();

  function show({ daemon, servers, warnings: texts, servers_memory_history }, askedAt) {
    const total = (label, value, detail) => h("div.total", h("span.faint", label), h("strong", value), detail);
    const bytes = servers.reduce((sum, each) => sum + each.memory_bytes, 0);
    const running = servers.filter(({ state }) => state === "ready").length;
    fill(
      totals,
      total(
        "Servers running",
        running,
        h("small", `${counted(daemon.threads, "thread")} loaded, ${counted(daemon.turns, "turn")} running`),
      ),
      total("Servers' memory", megabytes(bytes), chart(servers_memory_history, bytes)),
      total("Daemon's memory", megabytes(daemon.memory_bytes), chart(daemon.memory_history, daemon.memory_bytes)),
    );
    cards = new Map(servers.map(({ name }) => [name, cards.get(name) ?? serverCard(name, refresh)]));
    for (const [name, card] of cards) {
      const own = servers.filter((server) => server.name === name);
      card.show(own, askedAt);
    }
    arrange(list, cards.size ? Array.from(cards.values(), (card) => card.element) : [empty]);
    warnings.textContent = texts.join("\n");
  }

  async function refresh() {
    const askedAt = performance.now();
    try {
      if (!document.hidden) show(await gateway.call("pool.status", { history: true }), askedAt);
    } catch (error) {
      if (!(error instanceof Disconnected)) warnings.textContent = error.message;
    }
  }

  /** Servers end with their daemon, so what was shown is no longer true. */
  function forget() {
    cards.clear();
    fill(totals);
    fill(warnings);
    fill(list, h("p.remark", "Nothing is known of the pool while the daemon is away."));
  }

  const timer = setInterval(refresh, WATCHED_MS);
  signal.addEventListener("abort", () => clearInterval(timer));
  gateway.on("open", refresh, signal);
  gateway.on("lost", forget, signal);
  refresh();
  const header = h("header.bar", backLink(), h("div.heading", h("h1", "Pool")));
  return { element: h("div.view", header, h("div.scroller", h("div.pool.column", totals, warnings, list))) };
}
