// Groups, and one group's partitions and members.

import { h } from "./dom.js";
import { duration, empty, heading, link, nothing, number, pager, partitionLink, pill, searchBox, section, table, tile } from "./parts.js";

const state = (group) => [
  pill({ Stable: "good", Empty: "plain" }[group.state] ?? "warn", group.state),
  group.is_refused && pill("plain", "no ACL shows more"),
  group.is_beyond_end && pill("bad", "beyond the log's end"),
  group.problem && pill("bad", "dead letters stuck"),
];
const lag = (group) => (group.is_partial && group.lag !== null ? "≥ " : "") + number(group.lag);

export const groupTable = (rows) =>
  table(
    ["Group", "State", "Protocol", "Coordinator", ">Members", ">Partitions", ">Lag", ">Behind by"],
    rows.map((it) => [
      link(it.id, "group", { id: it.id }),
      state(it),
      it.protocol,
      `broker ${it.coordinator}`,
      number(it.member_count),
      number(it.partition_count),
      lag(it),
      duration(it.lag_seconds),
    ]),
  );

export const missingGroups = (page) => page.is_partial && h("p.card.banner.bad", "Some coordinators cannot be reached, so their groups are missing here.");

export const groups = {
  title: "Groups",
  intervalMs: 1000,
  load: (get, params) => get("groups", params),
  view: (page, { params }) => [
    heading("Groups", searchBox(params, "Search groups")),
    page.total ? groupTable(page.rows) : !page.is_partial && nothing(params, "groups"),
    pager(page),
    missingGroups(page),
  ],
};

/** The members that have a partition. */
function owners({ members, member_count: count }) {
  if (!count) return h("span.absent", "none");
  const owner = (member) => h("div.owner", member.client_id, h("small", member.id));
  return [members.map(owner), count > members.length && h("small", `and ${number(count - members.length)} more`)];
}

function queueTable(rows) {
  const deliveries = (row) => row.deliveries.map((it) => `${it.deliveries}×: ${number(it.records)}`).join(", ") || "–";
  return table(
    ["Partition", "*Members", ">High watermark", ">Lag", ">In flight", ">Oldest unfinished", ">Behind by", "Delivered", ">Dead letters waiting"],
    rows.map((row) => [
      partitionLink(row),
      owners(row),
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
  isComplete: ({ id }) => id,
  intervalMs: 1000,
  load: (get, params) => get("groups", params),
  view({ rows: [it] }, { params }) {
    if (!it) return [heading(params.id), empty("There is no such group, or its coordinator does not answer.")];
    const isShare = it.protocol === "share";
    const longest = Math.max(1, ...it.partitions.rows.map((row) => row.lag));
    const progress = (row) => [
      partitionLink(row),
      owners(row),
      number(row.offset),
      number(row.high_watermark),
      row.is_beyond_end ? "beyond the end" : number(row.lag),
      duration(row.lag_seconds),
      h("span.meter", h("i", { style: `width: ${(100 * row.lag) / longest}%` })),
    ];
    const members = it.members.map((member) => [member.id, member.client_id, member.host, number(member.partition_count)]);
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
          : table(["Partition", "*Member", ">Committed", ">High watermark", ">Lag", ">Behind by", "*Relative lag"], it.partitions.rows.map(progress)),
        pager(it.partitions),
      ),
      section("Members", null, members.length ? table(["Member", "Client", "Host", ">Partitions"], members) : empty("No members."), pager(it.members_page, "members_from")),
    ];
  },
};
