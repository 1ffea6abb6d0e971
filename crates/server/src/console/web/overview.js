// The first page.

import { chart } from "./chart.js";
import { mirrorTable } from "./copies.js";
import { h } from "./dom.js";
import { drawPartition, legend } from "./logs.js";
import { racks } from "./nodes.js";
import { bytes, counted, empty, eventList, link, number, section } from "./parts.js";

export const overview = {
  title: "Overview",
  load: (get) => Promise.all([get("partitions", { glimpse: 1, size: 6 }), get("events", { size: 8 }), get("mirrors")]),
  view: ([partitions, events, mirrors], { cluster, lab }) => [
    h("h1.unseen", "Overview"),
    h("ul.card.banner.warn.problems", { hidden: !cluster.is_live || !cluster.problems.length }, cluster.problems.map((it) => h("li", it))),
    h("h2.unseen", "Nodes"),
    racks(cluster, lab),
    section(
      "Replication",
      h("div.tools", legend(), link(`All ${counted(cluster.partitions.total, "partition")}`, "partitions")),
      partitions.rows.length
        ? h("div.partitions", partitions.rows.map((it) => drawPartition(it)))
        : empty("No topics yet. Create one ", lab && [link("here", "topics"), ", or "], "with ", h("code", "highwater topics create orders --partitions 3")),
    ),
    mirrors.rows.length > 0 && section("Mirrors", null, mirrorTable(mirrors.rows)),
    h(
      "div.columns",
      section(
        "Throughput",
        null,
        chart("records_in", "Records in", (it) => `${number(it)}/s`),
        chart("bytes_in", "Bytes in", (it) => `${bytes(it)}/s`),
        chart("bytes_out", "Bytes out", (it) => `${bytes(it)}/s`),
      ),
      section("What happened", link("All events", "events"), eventList(events.rows)),
    ),
  ],
};
