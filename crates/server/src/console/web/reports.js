// Events, the check's findings, and what-if.

import { h } from "./dom.js";
import { checkBox, choice, counted, empty, eventList, heading, link, number, pager, pill, ranges } from "./parts.js";
import { searchBox, section, table, tile, topicLink } from "./parts.js";

const KINDS = ["", "election", "isr", "lag", "slow", "broker", "controller", "loss", "truncation", "repair", "move", "topic", "settings", "security"];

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

const SEVERITY_TONES = { outage: "bad", fault: "warn", risk: "plain" };

function findingCard({ code, nth, severity, problem, fix, partition_count: count }, hasLink) {
  const tone = SEVERITY_TONES[severity];
  const more = hasLink && count > 1 && h("p.more", link(`All ${counted(count, "partition")}`, "finding", { code, nth }));
  return h(`article.card.finding.${tone}`, h("div.kind", pill(tone, severity), h("small", code)), h("div", h("p", problem), h("p.fix", fix), more));
}

function summary({ total, severities: { outage, fault, risk } }) {
  if (!total) return h("p.card.banner.good", "Nothing found that could cost this cluster its data or its service.");
  const counts = Object.entries({ outage, fault, risk }).filter(([, count]) => count > 0);
  const [tone, meaning] = outage
    ? ["bad", "Part of the service has stopped, or records are lost."]
    : fault
      ? ["warn", "Something is wrong now, and the service goes on."]
      : ["info", "Nothing is wrong now, but something could go wrong."];
  return h(`p.card.banner.${tone}`, `${meaning} ${counted(total, "finding")}: ${counts.map(([noun, count]) => counted(count, noun)).join(", ")}.`);
}

export const check = {
  title: "Check",
  intervalMs: 5000,
  load: (get, { from }) => get("check", { from }),
  view: (page) => [
    heading("Check"),
    summary(page),
    page.findings.map((it) => findingCard(it, true)),
    pager(page),
    h("p.note", "The check looks at nodes, disks, the quorum, each topic's replicas and settings, and clients that write without acks=all."),
  ],
};

export const finding = {
  title: "Finding",
  under: "check",
  intervalMs: 5000,
  isComplete: ({ code, nth }) => code && nth,
  load: (get, params) => get("check", params),
  view: ({ finding: it }) => [
    heading("Finding", link("All findings", "check")),
    it
      ? [
          findingCard(it, false),
          section(
            counted(it.partition_count, "partition"),
            null,
            table(["Topic", "*Partitions"], it.topics.rows.map((row) => [topicLink(row.topic), ranges(row.partitions)])),
            pager(it.topics),
          ),
        ]
      : empty("The check no longer finds this."),
  ],
};

/** The nodes and racks that are lost. Null if the address holds no list. */
function chosen({ lose = "[]" }) {
  try {
    const names = JSON.parse(lose);
    return Array.isArray(names) ? names.map(String) : null;
  } catch {
    return null;
  }
}

function forecast(page) {
  const { total, outlook } = page;
  const { quorum, partitions, may_lose_data: atRisk } = outlook;
  const verdict = [
    !quorum.survives && "The quorum would be lost.",
    atRisk > 0 && `${counted(atRisk, "partition")} could lose acknowledged records.`,
    outlook.offline + outlook.read_only > 0 && `${counted(outlook.offline + outlook.read_only, "partition")} would refuse writes.`,
    atRisk === 0 && "No acknowledged record would be lost.",
  ];
  const tone = (count, whenAny) => (count ? whenAny : "");
  const row = (it) => [
    topicLink(it.topic),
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
    total > 0 && table(["Topic", "Partitions", "Would be", "*Because"], partitions.map(row)),
    pager(page),
  ];
}

export const whatIf = {
  title: "What if",
  intervalMs: 3000,
  isComplete: chosen,
  // As on the command line, a power cut that names no node is one of all nodes.
  load: (get, params) => (chosen(params).length || params.power_cut ? get("what-if", params) : null),
  view(answer, { params, cluster }) {
    const lost = chosen(params);
    const toggle = (name, text) => {
      const next = lost.includes(name) ? lost.filter((it) => it !== name) : [...lost, name];
      return choice("lose", JSON.stringify(next), text, lost.includes(name));
    };
    const all = cluster.nodes.map((it) => String(it.id));
    const isAll = lost.length ? all.every((id) => lost.includes(id)) : Boolean(params.power_cut);
    const racks = [...new Set(cluster.nodes.map((it) => it.rack))].filter((it) => it !== null).sort();
    return [
      heading("What if these were lost?", checkBox(params, "power_cut", "Only their power, not their disks")),
      h(
        "div.choices",
        choice("lose", isAll ? "" : JSON.stringify(all), "all nodes", isAll),
        racks.map((it) => toggle(`rack:${it}`, `rack ${it}`)),
        cluster.nodes.map((it) => toggle(String(it.id), `${it.broker ? "broker" : "controller"} ${it.id}`)),
      ),
      answer ? forecast(answer) : empty("Choose racks or nodes, or ask about ", link("a power cut of all nodes", "what-if", { power_cut: 1 }), ". The controller's own rules work out the answer, and nothing is touched."),
    ];
  },
};
