// Throughput over the last two minutes, as far as this page has seen them.

import { h } from "./dom.js";

const SPAN_MS = 120_000;
const samples = [];

export function remember({ time_ms, rate }) {
  if (!rate) return;
  samples.push({ time_ms, ...rate });
  while (samples[0].time_ms < time_ms - SPAN_MS) samples.shift();
}

export function chart(field, label, format) {
  const last = samples.at(-1);
  if (!last) return h("div.card.tile.chart", h("span", label), h("strong", "–"));
  const peak = Math.max(...samples.map((it) => it[field]));
  // The axis grows with the history, so that a young page is not mostly blank.
  const span = Math.max(3000, last.time_ms - samples[0].time_ms);
  const x = (it) => (100 - (100 * (last.time_ms - it.time_ms)) / span).toFixed(2);
  const points = samples.map((it) => `${x(it)} ${(39 - (34 * it[field]) / (peak || 1)).toFixed(2)}`).join("L");
  return h(
    "div.card.tile.chart",
    h("span", label),
    h("strong", format(last[field])),
    h(
      "svg",
      { viewBox: "0 0 100 40", preserveAspectRatio: "none", role: "img", "aria-label": `At most ${format(peak)} lately` },
      h("path.area", { d: `M${x(samples[0])} 40L${points}L100 40Z` }),
      h("path.line", { d: `M${points}` }),
    ),
  );
}
