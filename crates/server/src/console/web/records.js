// A topic's records.

import { h } from "./dom.js";
import { bytes, choice, counted, empty, field, heading, href, labForm, link, number, pill, ranges, reloadButton, time } from "./parts.js";
import { topicTabs } from "./topics.js";

const WAYS = { latest: "Latest", offset: "By offset", time: "By time", key: "By key" };
const LIMITS = { fetched: "bytes to fetch", decompressed: "bytes to decompress", time: "time" };
/** Deeper levels are not indented further, so that a value cannot grow by the square of its size. */
const MAX_INDENT = 12;

const wayOf = ({ by }) => (Object.hasOwn(WAYS, by) ? by : "latest");

/** What the server is asked. */
function searchOf(params) {
  const [{ topic, partition, at, size }, way] = [params, wayOf(params)];
  return { topic, partition, at, size, ...(way === "latest" ? {} : { [way]: params[way] }) };
}

const isReady = (params) => wayOf(params) === "latest" || Boolean(params[wayOf(params)]);

/** As a `datetime-local` field writes a time. */
function localTime(ms) {
  const date = new Date(Number(ms));
  return Number.isNaN(date.getTime()) ? "" : `${date.toLocaleDateString("sv")}T${date.toLocaleTimeString("en-GB")}`;
}

function searchForm(params) {
  const [{ topic, partition, format }, way] = [params, wayOf(params)];
  const input = (name, attributes) => h("input", { name, value: params[name], autocomplete: "off", ...attributes });
  const wayLink = ([by, text]) => h("a.choice", { href: href("records", { topic, by, partition, format }), "aria-current": by === way && "true" }, text);
  return h(
    "form.search",
    { "data-form": "find", "data-key": href("", { ...searchOf(params), way, at: "" }) },
    h("div.choices", Object.entries(WAYS).map(wayLink)),
    h(
      "div.fields",
      Object.entries({ topic, by: way, format }).map(([name, value]) => h("input", { type: "hidden", name, value })),
      way === "offset"
        ? field("Partition", input("partition", { type: "number", min: 0, required: true, value: partition ?? 0 }))
        : field("Partitions", input("partition", { placeholder: "all, or 3, or 0-7" })),
      way === "offset" && field("From offset", input("offset", { type: "number", min: 0, required: true })),
      way === "time" && field("From", input("time", { type: "datetime-local", step: 1, required: true, value: localTime(params.time) })),
      way === "key" && field("Key", input("key", { required: true, placeholder: "text, or 0x and its bytes" })),
      h("button.primary", "Show"),
    ),
  );
}

const writeForm = (topic) =>
  labForm(
    "Write a record",
    "lab/records",
    "Write",
    h("input", { type: "hidden", name: "topic", value: topic }),
    field("Value", h("textarea", { name: "value", rows: 3 })),
    field("Record's key", h("input", { name: "key", placeholder: "none", autocomplete: "off" })),
    field("To partition", h("input", { name: "partition", type: "number", min: 0, placeholder: "by key, or any" })),
  );

/** Null unless the text is JSON. It is laid out token by token, because parsing would round large numbers. */
function indented(text) {
  try {
    JSON.parse(text);
  } catch {
    return null;
  }
  let depth = 0;
  const newLine = () => `\n${"  ".repeat(Math.min(depth, MAX_INDENT))}`;
  return text.replace(/"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g, (token) => {
    if (token === "{" || token === "[") return (depth++, token + newLine());
    if (token === "}" || token === "]") return (depth--, newLine() + token);
    return token === "," ? `,${newLine()}` : token === ":" ? ": " : token.trim();
  });
}

function data(it, asJson = false) {
  if (it === null) return h("span.absent", "null");
  if (it.bytes === 0) return h("span.absent", "empty");
  const json = asJson && !it.is_cut && it.text !== undefined ? indented(it.text) : null;
  return [
    h("span.data", json ?? it.text ?? `0x${it.hex}`),
    it.hex !== undefined && pill("plain", `binary, ${bytes(it.bytes)}`),
    it.is_cut && pill("warn", `cut from ${bytes(it.bytes)}`),
    asJson && json === null && it.text !== undefined && !it.is_cut && pill("plain", "not JSON"),
  ];
}

function record(it, { topic, format }) {
  const alone = { topic, by: "offset", partition: it.partition, offset: it.offset, size: 1, format };
  const place = h("div.place", link(`offset ${it.offset}`, "records", alone), h("span", `partition ${it.partition}`), time(it.time_ms));
  if (it.skipped) {
    const command = `highwater consume ${topic} --partition ${it.partition} --offset ${it.offset}`;
    return h("li", place, h("p.skipped", `Offsets ${it.offset} to ${it.end - 1} are not shown, because ${it.skipped}. Try `, h("code", command)));
  }
  const hidden = it.header_count - it.headers.length;
  return h(
    "li",
    place,
    h(
      "dl",
      it.key !== null && [h("dt", "key"), h("dd.key", data(it.key))],
      h("dt", "value"),
      h("dd.value", data(it.value, format === "json")),
      it.headers.map(([name, value]) => [h("dt", "header"), h("dd", data(name), ": ", data(value))]),
      hidden > 0 && [h("dt"), h("dd.absent", `and ${counted(hidden, "more header")}`)],
    ),
  );
}

function troubles({ partitions }) {
  const problems = new Set(partitions.map((it) => it.problem).filter(Boolean));
  const those = (problem) => ranges(partitions.filter((it) => it.problem === problem).map((it) => it.index));
  return [...problems].map((problem) => h("p.card.banner.bad", `Records of partition ${those(problem)} are missing here: ${problem}.`));
}

function scope({ partitions, partition_count: count, is_newest_first: isNewestFirst }) {
  const [{ index, start, end }] = partitions;
  const order = isNewestFirst ? "Newest first" : "Oldest first";
  if (partitions.length > 1) return `${order}, from ${partitions.length === count ? "all partitions" : `partitions ${ranges(partitions.map((it) => it.index))} of ${number(count)}`}.`;
  return `${order}, from partition ${index}${start === null ? "" : start === end ? ", which is empty" : `, which has offsets ${start} to ${end - 1}`}.`;
}

function results(page, params) {
  const isJson = params.format === "json";
  const further = page.is_newest_first ? "Older" : "Newer";
  const none = page.next ? "Nothing found so far." : wayOf(params) === "key" ? "No record has this key." : "There are no records here.";
  return [
    troubles(page),
    h(
      "div.heading",
      h("p.note", scope(page)),
      h("div.choices", choice("format", "", "Text", !isJson), choice("format", "json", "JSON", isJson), reloadButton()),
    ),
    page.rows.length ? h("ol.card.records", page.rows.map((it) => record(it, params))) : empty(params.at && !page.next ? "There are no more." : none),
    page.limit &&
      h("p.card.banner.info", `This page reached its limit on ${LIMITS[page.limit]} after ${counted(page.records_seen, "record")}, so some partitions may be ahead of others. ${further} goes on from there.`),
    h(
      "div.pager",
      params.at && h("a.choice", { href: href("records", { ...params, at: "" }) }, "First page"),
      page.next && h("a.choice", { href: href("records", { ...params, at: page.next }) }, further),
    ),
    h("p.note", "These are the records that a read_committed consumer gets. Aborted transactions and markers are left out, so offsets can have gaps, and an open transaction hides what follows it."),
  ];
}

const top = ({ params, lab }) => [heading(params.topic), topicTabs(params.topic, "records"), lab && writeForm(params.topic), searchForm(params)];

export const records = {
  title: "Records",
  under: "topics",
  intervalMs: 1000,
  isComplete: ({ topic }) => topic,
  loadsOnceFor: (params) => ({ ...searchOf(params), by: wayOf(params) }),
  load: (get, params) => (isReady(params) ? get("records", searchOf(params)) : null),
  failed: top,
  view: (page, context) => [top(context), page && results(page, context.params)],
};
