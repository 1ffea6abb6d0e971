// What several pages are made of.

import { h } from "./dom.js";

export function query(params) {
  const pairs = Object.entries(params).filter(([, value]) => value !== undefined && value !== null && value !== "");
  return pairs.length ? `?${new URLSearchParams(pairs)}` : "";
}

export const href = (page, params = {}) => `#/${page}${query(params)}`;
export const link = (text, page, params) => h("a", { href: href(page, params) }, text);
export const partitionLink = ({ topic, index }) => link(`${topic}:${index}`, "partition", { topic, index });

export const number = (value) => (value === null || value === undefined ? "–" : Math.round(value).toLocaleString("en-US"));
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

export function bytes(count) {
  const unit = Math.min(4, Math.floor(Math.log2(Math.max(1, count)) / 10));
  return `${(count / 1024 ** unit).toFixed(unit ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][unit]}`;
}

export function duration(seconds) {
  if (seconds === null) return "–";
  if (seconds < 100) return `${seconds.toFixed(seconds > 0 && seconds < 10 ? 1 : 0)} s`;
  if (seconds < 6000) return `${Math.round(seconds / 60)} min`;
  return seconds < 172800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86400)} days`;
}

export function time(ms) {
  const date = new Date(ms);
  const day = date.toDateString() === new Date().toDateString() ? "" : `${date.toLocaleDateString("en-CA")} `;
  return h("time", { datetime: date.toISOString() }, day + date.toLocaleTimeString("en-GB"));
}

/** @param {string} tone "good", "warn", "bad", "info" or "plain". */
export const pill = (tone, text) => h(`span.pill.${tone}`, text);

/** Worst first. */
export const HEALTH = {
  offline: ["bad", "offline"],
  under_min_isr: ["bad", "below minimum ISR"],
  stalled: ["bad", "stalled"],
  under_replicated: ["warn", "under-replicated"],
  whole: ["good", "in sync"],
};

export function healthPills(counts) {
  const troubles = Object.entries(HEALTH).filter(([name]) => counts[name]);
  if (!troubles.length) return pill("good", "in sync");
  return troubles.map(([name, [tone, text]]) => pill(tone, `${number(counts[name])} ${text}`));
}

export const heading = (title, ...tools) => h("div.heading", h("h1", title), h("div.tools", tools));
export const section = (title, more, ...body) => h("section", h("div.heading", h("h2", title), more), body);
export const empty = (...words) => h("p.card.empty", words);
export const tile = (label, value, tone = "") => h(`div.card.tile.${tone}`, h("span", label), h("strong", value));

/** A header that begins with ">" is of a column of numbers. */
export function table(headers, rows) {
  const align = (column) => (headers[column].startsWith(">") ? ".number" : "");
  const head = h("tr", headers.map((it, column) => h(`th${align(column)}`, { scope: "col" }, it.replace(">", ""))));
  const body = rows.map((row) => h("tr", row.map((cell, column) => h(`td${align(column)}`, cell))));
  return h("div.card.table", h("table", h("thead", head), h("tbody", body)));
}

export function pager({ from, size, total }) {
  const turn = (text, to, isOff) => h("button", { "data-set": "from", value: to, "aria-disabled": isOff && "true" }, text);
  return (
    total > size &&
    h(
      "div.pager",
      `${number(from + 1)}–${number(Math.min(total, from + size))} of ${number(total)}`,
      turn("Previous", from - size, from === 0),
      turn("Next", from + size, from + size >= total),
    )
  );
}

export const searchBox = (params, label) =>
  h("input", { type: "search", "data-param": "search", value: params.search, placeholder: `${label}  ( / )`, "aria-label": label });

export const checkBox = (params, name, label) =>
  h("label", h("input", { type: "checkbox", "data-param": name, value: 1, checked: name in params }), label);

const EVENT_TONES = { loss: "bad", truncation: "warn", lag: "warn", slow: "warn", repair: "warn", election: "info" };

export function eventList(events) {
  if (!events.length) return empty("No events.");
  const item = (it) => h("li", time(it.time_ms), pill(EVENT_TONES[it.kind] ?? "plain", it.kind), h("span", it.text));
  return h("ol.card.events", events.map(item));
}
