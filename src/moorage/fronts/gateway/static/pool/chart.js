// Memory over time.

import { h } from "../base/dom.js";
import { megabytes } from "../base/text.js";

const [WIDTH, HEIGHT] = [240, 36];
const GAP_SECONDS = 150;

function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/** `past` has pairs of Unix seconds and bytes. The scale starts at zero, and the line breaks where nobody looked. */
export function chart(past, bytesNow) {
  if (!past.length) return h("div.chart");
  const samples = [...past, [Math.max(Date.now() / 1000, past.at(-1)[0]), bytesNow ?? 0]];
  const [start, end] = [samples[0][0], samples.at(-1)[0]];
  const peak = Math.max(...samples.map(([, bytes]) => bytes));
  const runs = [];
  samples.forEach(([time, bytes], index) => {
    if (!index || time - samples[index - 1][0] > GAP_SECONDS) runs.push([]);
    runs
      .at(-1)
      .push([
        end > start ? (WIDTH * (time - start)) / (end - start) : WIDTH,
        HEIGHT * (1 - (0.85 * bytes) / (peak || 1)),
      ]);
  });
  const paths = runs.flatMap((run) => {
    const line = `M${run[0]}L${run.join("L")}`;
    return [
      svg("path", { class: "area", d: `${line}V${HEIGHT}H${run[0][0]}Z` }),
      svg("path", { class: "line", d: line }),
    ];
  });
  const span = end - start < 90 ? `${Math.round(end - start)} s` : `${Math.round((end - start) / 60)} min`;
  const picture = svg(
    "svg",
    { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", "aria-hidden": true },
    ...paths,
  );
  return h("div.chart", picture, h("small", `Peak of ${megabytes(peak)} in ${span}`));
}
