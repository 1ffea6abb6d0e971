// What several pages are made of.

import { h } from "./dom.js";

export function query(params) {
  const pairs = Object.entries(params).filter(([, value]) => value !== undefined && value !== null && value !== "");
  return pairs.length ? `?${new URLSearchParams(pairs)}` : "";
}

export const href = (page, params = {}) => `#/${page}${query(params)}`;
export const link = (text, page, params) => h("a", { href: href(page, params) }, text);
export const topicLink = (topic) => link(topic, "topic", { topic });
/** A group can have a position in a topic that has just been deleted. */
export const partitionLink = ({ topic, index }) => (topic ? link(`${topic}:${index}`, "partition", { topic, index }) : `a deleted topic:${index}`);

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

/** Sorted numbers, as in "0–3, 7". */
export function ranges(numbers) {
  const firsts = numbers.filter((it, at) => numbers[at - 1] !== it - 1);
  const lasts = numbers.filter((it, at) => numbers[at + 1] !== it + 1);
  return firsts.map((first, at) => (first === lasts[at] ? first : `${first}–${lasts[at]}`)).join(", ");
}

export function time(ms) {
  const date = new Date(ms);
  // A producer can give a record any number as its time.
  if (ms < 0 || Number.isNaN(date.getTime())) return h("span.absent", ms === -1 ? "no time" : `time ${ms}`);
  const day = date.toDateString() === new Date().toDateString() ? "" : `${date.toLocaleDateString("en-CA")} `;
  return h("time", { datetime: date.toISOString() }, day + date.toLocaleTimeString("en-GB"));
}

/** @param {string} tone "good", "warn", "bad", "info" or "plain". */
export const pill = (tone, text) => h(`span.pill.${tone}`, text);
export const pillLink = (tone, text, page, params) => h(`a.pill.${tone}`, { href: href(page, params) }, text);

/** Worst first. */
export const HEALTH = {
  offline: ["bad", "offline"],
  under_min_isr: ["bad", "below minimum ISR"],
  stalled: ["bad", "stalled"],
  under_replicated: ["warn", "under-replicated"],
  whole: ["good", "in sync"],
};

/** Each trouble leads to its partitions: those of one topic, if one is given. */
export function healthPills(counts, topic) {
  const troubles = Object.entries(HEALTH).filter(([name]) => counts[name]);
  if (!troubles.length) return pill("good", "in sync");
  return troubles.map(([name, [tone, text]]) => pillLink(tone, `${number(counts[name])} ${text}`, "partitions", { topic, troubled: 1 }));
}

export const heading = (title, ...tools) => h("div.heading", h("h1", title), h("div.tools", tools));
export const section = (title, more, ...body) => h("section", h("div.heading", h("h2", title), more), body);
export const empty = (...words) => h("p.card.empty", words);
export const nothing = (params, noun) => empty(params.search || params.troubled ? `No ${noun} match.` : `There are no ${noun}.`);
export const tile = (label, value, tone = "", detail = null) => h(`div.card.tile.${tone}`, h("span", label), h("strong", value), detail && h("small", detail));
export const field = (label, control) => h("label.field", label, control);
export const choice = (name, value, text, isOn) => h("button", { type: "button", "data-set": name, value, "aria-pressed": String(isOn) }, text);
export const reloadButton = () => h("button", { type: "button", "data-do": "reload" }, "Reload");

/** Pairs of a name and a value. A pair that is false is left out. */
export const facts = (pairs) => h("dl.card.facts", pairs.filter(Boolean).map(([name, value]) => h("div", h("dt", name), h("dd", value))));

/** A form that sends its fields to a route of the lab, and stays folded until it is wanted. */
export const labForm = (title, route, verb, ...fields) =>
  h("details.card.fold", h("summary", title), h("form.fields", { "data-form": "lab", "data-route": route }, fields, h("button.primary", verb)));

/** A header that begins with ">" is of a column of numbers. One that begins with "*" gets a line of its own on a phone. */
export function table(headers, rows) {
  const kinds = headers.map((it) => ({ ">": "number", "*": "wide" })[it[0]] ?? "");
  const labels = headers.map((it) => it.replace(/^[>*]/, ""));
  const head = h("tr", labels.map((it, column) => h(`th.${kinds[column]}`, { scope: "col" }, it)));
  const cell = (content, column) => h(`td.${kinds[column]}`, { "data-label": labels[column] }, h("div", content));
  return h("div.card.table", h("table", h("thead", head), h("tbody", rows.map((row) => h("tr", row.map(cell))))));
}

export function pager({ from, size, total }, param = "from") {
  const turn = (text, to, isOff) => h("button", { "data-set": param, value: to, "aria-disabled": isOff && "true" }, text);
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
