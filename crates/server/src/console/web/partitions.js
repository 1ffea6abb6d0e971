// Partitions, and one partition's replicas.

import { h } from "./dom.js";
import { drawPartition, legend } from "./logs.js";
import { bytes, checkBox, empty, eventList, heading, link, nothing, number, pager, searchBox, section, table, topicLink } from "./parts.js";
import { topicTabs } from "./topics.js";

export const partitions = {
  title: "Partitions",
  load: (get, params) => get("partitions", { ...params, size: 24 }),
  view: (page, { params }) => [
    heading(
      params.topic || "Partitions",
      legend(),
      checkBox(params, "troubled", "Only those in trouble"),
      searchBox(params, "Search partitions"),
    ),
    params.topic && topicTabs(params.topic, "partitions"),
    page.total ? h("div.partitions", page.rows.map((it) => drawPartition(it))) : nothing(params, "partitions"),
    pager(page),
  ],
};

const ROLES = { leader: "Leader, in the ISR", isr: "In the ISR", elr: "In the ELR", joining: "Joining", out: "Out of the ISR" };

export const partition = {
  title: "Partition",
  under: "partitions",
  isComplete: ({ topic, index }) => topic && /^\d{1,9}$/.test(index),
  load: (get, { topic, index }) => Promise.all([get("partitions", { topic, index }), get("events", { topic, index, size: 20 })]),
  view: ([{ rows }, events], { params }) => [
    heading([topicLink(params.topic), `:${params.index}`], legend(), link("Its records", "records", { topic: params.topic, partition: params.index })),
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
