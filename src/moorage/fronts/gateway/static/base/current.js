// Keeps something that is costly to fetch up to date, while the tab is visible.

const SHORTEST_REST_MS = 150;
/** A rest lasts this many times as long as the fetch before it, so that a slow one cannot keep the daemon busy. */
const REST_FACTOR = 2;
const IDLE_REST_FACTOR = 20;

/** Runs `fetch` about every `everyMs`, and never twice at once. Returns a function that asks for a run soon. */
export function keepCurrent(fetch, everyMs, signal) {
  let [isBusy, isOutdated, timer] = [false, false, 0];
  async function run() {
    isOutdated = true;
    if (isBusy || document.hidden || signal?.aborted) return;
    clearTimeout(timer);
    [isBusy, isOutdated] = [true, false];
    const began = performance.now();
    await fetch().catch(reportError);
    const took = performance.now() - began;
    await new Promise((resolve) => setTimeout(resolve, Math.max(SHORTEST_REST_MS, REST_FACTOR * took)));
    isBusy = false;
    timer = setTimeout(run, isOutdated ? 0 : Math.max(everyMs, IDLE_REST_FACTOR * took));
  }
  document.addEventListener("visibilitychange", run, { signal });
  return run;
}
