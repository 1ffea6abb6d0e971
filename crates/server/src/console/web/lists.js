// Topics, partitions and groups.

import { h } from "./dom.js";
import { drawPartition, legend } from "./logs.js";
import { bytes, checkBox, duration, empty, eventList, heading, healthPills, link, number } from "./parts.js";
import { pager, partitionLink, pill, searchBox, section, table, tile } from "./parts.js";

const nothing = (params, noun) => empty(params.search || params.troubled ? `No ${noun} match.` : `There are no ${noun}.`);

export const topics = {
  title: "Topics",
  load: (get, params) => get("topics", params),
  view: (page, { params }) => [
    heading("Topics", searchBox(params, "Search topics")),
    page.total
      ? table(
          ["Topic", "Health", ">Partitions", ">Replicas", ">Minimum ISR", ">Records in", ">Bytes in", ">Bytes out"],
          page.rows.map((it) => [
            [link(it.name, "partitions", { topic: it.name }), " ", it.is_internal && pill("plain", "internal")],
            healthPills(it.partitions),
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

export const partitions = {
  title: "Partitions",
  load: (get, params) => get("partitions", { ...params, size: 24 }),
  view: (page, { params }) => [
    heading(
      params.topic ? `Partitions of ${params.topic}` : "Partitions",
      legend(),
      checkBox(params, "troubled", "Only those in trouble"),
      searchBox(params, "Search partitions"),
    ),
    page.total ? h("div.partitions", page.rows.map((it) => drawPartition(it))) : nothing(params, "partitions"),
    pager(page),
  ],
};

const ROLES = { leader: "Leader, in the ISR", isr: "In the ISR", elr: "In the ELR", joining: "Joining", out: "Out of the ISR" };

export const partition = {
  title: "Partition",
  under: "partitions",
  load: (get, { topic, index }) => Promise.all([get("partitions", { topic, index }), get("events", { topic, index, size: 20 })]),
  view: ([{ rows }, events], { params }) => [
    heading(`${params.topic}:${params.index}`, legend()),
    rows.length
      ? [
          drawPartition(rows[0], true),
          h(
            "p.note",
            "A record is committed once every replica in sync (the ISR) holds it, and this partition needs at least ",
            `${rows[0].min_isr} of them. The high watermark is the end of what is committed; consumers read no further. `,
            "An eligible replica (in the ELR) left the ISR after commits stopped, so it can lead without loss.",
          ),
          table(
            ["Replica", "Role", ">Log start", ">Log end", ">Synced to", ">Its watermark", ">Last epoch", ">Size"],
            rows[0].replicas.map(({ broker, role, log }) => [
              `broker ${broker}`,
              ROLES[role],
              ...["start", "end", "synced_end", "high_watermark", "last_epoch"].map((it) => number(log?.[it])),
              log ? bytes(log.size_bytes) : "–",
            ]),
          ),
        ]
      : empty("There is no such partition."),
    section("What happened", null, eventList(events.rows)),
  ],
};

const state = (group) => [
  pill({ Stable: "good", Empty: "plain" }[group.state] ?? "warn", group.state),
  group.is_refused && pill("plain", "no ACL shows more"),
  group.is_beyond_end && pill("bad", "beyond the log's end"),
  group.problem && pill("bad", "dead letters stuck"),
];
const lag = (group) => (group.is_partial && group.lag !== null ? "≥ " : "") + number(group.lag);

export const groups = {
  title: "Groups",
  intervalMs: 1000,
  load: (get, params) => get("groups", params),
  view: (page, { params }) => [
    heading("Groups", searchBox(params, "Search groups")),
    page.total
      ? table(
          ["Group", "State", "Protocol", "Coordinator", ">Members", ">Partitions", ">Lag", ">Behind by"],
          page.rows.map((it) => [
            link(it.id, "group", { id: it.id }),
            state(it),
            it.protocol,
            `broker ${it.coordinator}`,
            number(it.member_count),
            number(it.partition_count),
            lag(it),
            duration(it.lag_seconds),
          ]),
        )
      : !page.is_partial && nothing(params, "groups"),
    pager(page),
    page.is_partial && h("p.card.banner.bad", "Some coordinators cannot be reached, so their groups are missing here."),
  ],
};

function queueTable(rows) {
  const deliveries = (row) => row.deliveries.map((it) => `${it.deliveries}×: ${number(it.records)}`).join(", ") || "–";
  return table(
    ["Partition", ">High watermark", ">Lag", ">In flight", ">Oldest unfinished", ">Behind by", "Delivered", ">Dead letters waiting"],
    rows.map((row) => [
      partitionLink(row),
      ...[row.high_watermark, row.lag, row.in_flight, row.oldest_unfinished].map(number),
      duration(row.lag_seconds),
      deliveries(row),
      number(row.dead_letters_waiting),
    ]),
  );
}

export const group = {
  title: "Group",
  under: "groups",
  intervalMs: 1000,
  load: (get, params) => get("groups", params),
  view({ rows: [it] }, { params }) {
    if (!it) return [heading(params.id), empty("There is no such group, or its coordinator does not answer.")];
    const isShare = it.protocol === "share";
    const longest = Math.max(1, ...it.partitions.rows.map((row) => row.lag));
    const progress = (row) => [
      partitionLink(row),
      number(row.offset),
      number(row.high_watermark),
      row.is_beyond_end ? "beyond the end" : number(row.lag),
      duration(row.lag_seconds),
      h("span.meter", h("i", { style: `width: ${(100 * row.lag) / longest}%` })),
    ];
    const members = it.members.map((member) => [member.id, member.client_id, member.host]);
    return [
      heading(it.id, state(it)),
      it.problem && h("p.card.banner.bad", `Dead letters cannot be written: ${it.problem}`),
      h(
        "div.tiles",
        tile("Lag", lag(it)),
        tile("Behind by", duration(it.lag_seconds)),
        isShare && tile("In flight", number(it.in_flight)),
        tile("Members", number(it.member_count)),
        tile("Coordinator", `broker ${it.coordinator}`),
      ),
      section(
        "Partitions",
        null,
        isShare
          ? queueTable(it.partitions.rows)
          : table(["Partition", ">Committed", ">High watermark", ">Lag", ">Behind by", "Share"], it.partitions.rows.map(progress)),
        pager(it.partitions),
      ),
      section("Members", null, members.length ? table(["Member", "Client", "Host"], members) : empty("No members.")),
    ];
  },
};
