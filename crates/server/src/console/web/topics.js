// Topics, and one topic's size, producers, groups and settings.

import { missingClients, producerTable } from "./clients.js";
import { h } from "./dom.js";
import { groupTable, missingGroups } from "./groups.js";
import { bytes, checkBox, counted, duration, empty, field, heading, healthPills, href, labForm, link, nothing } from "./parts.js";
import { number, pager, pill, pillLink, searchBox, section, table, tile, topicLink } from "./parts.js";

const count = (name) => h("input", { name, type: "number", min: 1, max: 32767, placeholder: "the default" });

const createForm = () =>
  labForm(
    "Create a topic",
    "lab/topics",
    "Create",
    field("Name", h("input", { name: "topic", required: true, autocomplete: "off" })),
    field("Partitions", count("partitions")),
    field("Replicas", count("replicas")),
  );

export const topics = {
  title: "Topics",
  load: (get, params) => get("topics", params),
  view: (page, { params, lab }) => [
    heading("Topics", searchBox(params, "Search topics")),
    lab && createForm(),
    page.total
      ? table(
          ["Topic", "Health", ">Partitions", ">Replicas", ">Minimum ISR", ">Records in", ">Bytes in", ">Bytes out"],
          page.rows.map((it) => [
            [topicLink(it.name), " ", it.is_internal && pill("plain", "internal")],
            healthPills(it.partitions, it.name),
            number(it.partitions.total),
            number(it.replicas),
            number(it.min_isr),
            `${number(it.rate.records_in)}/s`,
            `${bytes(it.rate.bytes_in)}/s`,
            `${bytes(it.rate.bytes_out)}/s`,
          ]),
        )
      : nothing(params, "topics"),
    pager(page),
  ],
};

export function topicTabs(topic, current) {
  const tab = (text, page) => h("a", { href: href(page, { topic }), "aria-current": page === current && "page" }, text);
  return h("div.tabs", tab("Summary", "topic"), tab("Records", "records"), tab("Partitions", "partitions"));
}

/** What removes records, in a few words and then in more. */
function retention(settings) {
  const value = (name) => settings.find((it) => it.name === name)?.value;
  const [ms, size] = [Number(value("retention.ms")), Number(value("retention.bytes"))];
  const policies = value("cleanup.policy") ?? "";
  const limits = policies.includes("delete") ? [ms >= 0 && duration(ms / 1000), size >= 0 && `${bytes(size)} a partition`].filter(Boolean) : [];
  if (policies.includes("compact")) return limits.length ? [limits[0], [limits[1] && `or ${limits[1]}, `, "and compacted"]] : ["Compacted", "keeps each key's last value"];
  return [limits[0] ?? "For ever", limits[1] && `or ${limits[1]}`];
}

function tiles({ size, rate, settings, partitions, replicas, min_isr: minIsr, oldest_seconds: oldest }) {
  const atLeast = size.is_partial ? "≥ " : "";
  const [kept, keptDetail] = settings.rows ? retention(settings.rows) : ["–", null];
  const inBucket = size.bucket_bytes !== null && `, ${bytes(size.bucket_bytes)} in the bucket`;
  return h(
    "div.tiles",
    tile("Size on disk", atLeast + bytes(size.bytes), "", [`${bytes(size.bytes_of_all_replicas)} with all replicas`, inBucket]),
    tile("Offsets", atLeast + number(size.offsets), "", oldest !== null && `the oldest is ${duration(oldest)} old`),
    tile("Retention", kept, "", keptDetail),
    tile("Partitions", number(partitions.total), "", `${counted(replicas, "replica")}, minimum ISR ${number(minIsr)}`),
    tile("In", `${bytes(rate.bytes_in)}/s`, "", `${counted(Math.round(rate.records_in), "record")} a second`),
    tile("Out", `${bytes(rate.bytes_out)}/s`),
  );
}

/** A large number of milliseconds or bytes, as people say it. */
function inWords({ name, value }) {
  const figure = Number(value);
  if (!(figure >= 1000)) return null;
  if (figure > Number.MAX_SAFE_INTEGER) return "no limit";
  return name.endsWith(".ms") ? duration(figure / 1000) : name.endsWith(".bytes") && bytes(figure);
}

function settingTable({ rows, problem }, params) {
  if (problem) return empty(problem);
  const shown = rows.filter((it) => params.defaults || it.source !== "default");
  const row = (it) => [
    it.name,
    [it.value || h("span.absent", "none"), inWords(it) && h("small", inWords(it))],
    pill(it.source === "topic" ? "info" : "plain", it.source),
    h("span.note", it.documentation),
  ];
  return shown.length ? table(["Setting", "Value", "From", "*Meaning"], shown.map(row)) : empty("Every setting has its default.");
}

export const topic = {
  title: "Topic",
  under: "topics",
  intervalMs: 3000,
  isComplete: ({ topic }) => topic,
  load: (get, { topic, from, producers_from }) =>
    Promise.all([get("topic", { topic }), get("clients", { topic, writes: 1, from: producers_from, size: 10 }), get("groups", { topic, from, size: 10 })]),
  failed: ({ params }) => heading(params.topic, link("All topics", "topics")),
  view: ([it, producers, groups], { params }) => [
    heading(
      it.name,
      h(
        "div.choices",
        it.is_internal && pill("plain", "internal"),
        it.mirror && pillLink("info", `read-only copy of mirror ${it.mirror}`, "mirror", { name: it.mirror }),
        healthPills(it.partitions, it.name),
      ),
    ),
    topicTabs(it.name, "topic"),
    tiles(it),
    section(
      "Producers",
      link("All its clients", "clients", { topic: it.name }),
      producers.total ? producerTable(producers.rows) : empty(producers.problem ?? "No client has written in the last minute."),
      pager(producers, "producers_from"),
      missingClients(producers),
    ),
    section(
      "Groups",
      null,
      groups.total ? groupTable(groups.rows) : !groups.is_partial && empty(groups.unsearched ? "No group is known to read it." : "No group reads it."),
      pager(groups),
      groups.unsearched > 0 && h("p.note", `${counted(groups.unsearched, "group")} could not be searched, for lack of an ACL or because there are so many.`),
      missingGroups(groups),
    ),
    section("Settings", checkBox(params, "defaults", "Defaults too"), settingTable(it.settings, params)),
  ],
};
