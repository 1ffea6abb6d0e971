// Events, the check's findings, and what-if.

import { h } from "./dom.js";
import { checkBox, counted, empty, eventList, heading, number, pager, pill, searchBox, table, tile } from "./parts.js";

const KINDS = ["", "election", "isr", "lag", "slow", "broker", "controller", "loss", "truncation", "repair", "move", "topic", "settings", "security"];

const choice = (name, value, text, isOn) => h("button", { "data-set": name, value, "aria-pressed": String(isOn) }, text);
const rest = (total, shown, command) => total > shown && h("p.note", `${number(total - shown)} more: see `, h("code", command));

export const events = {
  title: "Events",
  load: (get, params) => get("events", params),
  view: (page, { params }) => [
    heading("Events", checkBox(params, "internal", "Internal topics too"), searchBox(params, "Search events")),
    h("div.choices", KINDS.map((it) => choice("kind", it, it || "all", it === (params.kind ?? "")))),
    eventList(page.rows),
    pager(page),
  ],
};

export const check = {
  title: "Check",
  intervalMs: 5000,
  load: (get) => get("check"),
  view: ({ total, findings }) => [
    heading("Check"),
    total
      ? h("p.card.banner.warn", `${counted(total, "finding")}. What is wrong now comes before what could go wrong.`)
      : h("p.card.banner.good", "Nothing found that could cost this cluster its data or its service."),
    findings.map((it) => h("article.card.finding", pill("warn", it.code), h("div", h("p", it.problem), h("p.fix", it.fix)))),
    rest(total, findings.length, "highwater check"),
    h("p.note", "The check looks at nodes, disks, the quorum, each topic's replicas and settings, and clients that write without acks=all."),
  ],
};

function chosen(params) {
  try {
    return [...JSON.parse(params.lose)].map(String);
  } catch {
    return [];
  }
}

/** As in "0–3, 7". */
function ranges(numbers) {
  const firsts = numbers.filter((it, at) => numbers[at - 1] !== it - 1);
  const lasts = numbers.filter((it, at) => numbers[at + 1] !== it + 1);
  const runs = firsts.map((first, at) => (first === lasts[at] ? first : `${first}–${lasts[at]}`));
  return runs.slice(0, 12).join(", ") + (runs.length > 12 ? `, … (${number(numbers.length)} in all)` : "");
}

function forecast({ total, outlook }) {
  const { quorum, partitions, may_lose_data: atRisk } = outlook;
  const verdict = [
    !quorum.survives && "The quorum would be lost.",
    atRisk > 0 && `${counted(atRisk, "partition")} could lose acknowledged records.`,
    outlook.offline + outlook.read_only > 0 && `${counted(outlook.offline + outlook.read_only, "partition")} would refuse writes.`,
  ];
  const tone = (count, whenAny) => (count ? whenAny : "");
  const row = (it) => [
    it.topic,
    ranges(it.partitions),
    [pill({ writable: "good", "read-only": "warn", offline: "bad" }[it.service], it.service), it.may_lose_data && pill("bad", "may lose data")],
    it.reason,
  ];
  return [
    outlook.survives
      ? h("p.card.banner.good", "Everything would go on, and nothing acknowledged could be lost.")
      : h("p.card.banner.bad", verdict.filter(Boolean).join(" ")),
    h(
      "div.tiles",
      tile("Voters left", `${quorum.left} of ${quorum.voters}`, tone(!quorum.survives, "bad")),
      tile("Writable", number(outlook.writable)),
      tile("Read-only", number(outlook.read_only), tone(outlook.read_only, "warn")),
      tile("Offline", number(outlook.offline), tone(outlook.offline, "bad")),
      tile("May lose data", number(atRisk), tone(atRisk, "bad")),
    ),
    total > 0 && table(["Topic", "Partitions", "Would be", "Because"], partitions.map(row)),
    rest(total, partitions.length, "highwater what-if"),
  ];
}

export const whatIf = {
  title: "What if",
  intervalMs: 3000,
  load: (get, params) => (chosen(params).length ? get("what-if", params) : null),
  view(answer, { params, cluster }) {
    const lost = chosen(params);
    const toggle = (name, text) => {
      const next = lost.includes(name) ? lost.filter((it) => it !== name) : [...lost, name];
      return choice("lose", JSON.stringify(next), text, lost.includes(name));
    };
    const racks = [...new Set(cluster.nodes.map((it) => it.rack))].filter((it) => it !== null).sort();
    return [
      heading("What if these were lost?", checkBox(params, "power_cut", "Only their power, not their disks")),
      h(
        "div.choices",
        racks.map((it) => toggle(`rack:${it}`, `rack ${it}`)),
        cluster.nodes.map((it) => toggle(String(it.id), `${it.broker ? "broker" : "controller"} ${it.id}`)),
      ),
      answer ? forecast(answer) : empty("Choose racks or nodes. The controller's own rules work out the answer, and nothing is touched."),
    ];
  },
};
