// Mirrors and backups.

import { h } from "./dom.js";
import { bytes, counted, duration, empty, facts, heading, link, number, pager, pill, reloadButton, section, table, tile, time, topicLink } from "./parts.js";

const MIRROR_TONES = { running: "good", stuck: "bad", paused: "warn", promoted: "plain" };

const state = (mirror) => pill(MIRROR_TONES[mirror.state], mirror.state);
const source = (mirror) => mirror.source_bucket ?? mirror.bootstrap_servers.join(", ");
const lag = (it) => [number(it.lag_records), duration(it.lag_seconds)];

export const mirrorTable = (rows) =>
  table(
    ["Mirror", "State", "Source", ">Topics", ">Lag", ">Behind by"],
    rows.map((it) => [link(it.name, "mirror", { name: it.name }), [state(it), it.trouble && h("small", it.trouble.problem)], source(it), number(it.topics), ...lag(it)]),
  );

export const mirrors = {
  title: "Mirrors",
  intervalMs: 1000,
  load: (get) => get("mirrors"),
  view: ({ rows }) => [
    heading("Mirrors"),
    rows.length ? mirrorTable(rows) : empty("There are no mirrors. A mirror copies another cluster, or its bucket: see ", h("code", "highwater mirrors create --help")),
  ],
};

function mirrorFacts(it) {
  const matching = (pattern) => (pattern ? ["those that match ", h("code", pattern)] : "all");
  return facts([
    ["Source", source(it)],
    ["Source's cluster id", it.source_cluster],
    it.restore_point_ms !== null && ["Restore point", [time(it.restore_point_ms), it.follows_bucket ? ", and the later ones as they come" : ", and no later one"]],
    ["Topics", matching(it.topic_pattern)],
    ["Groups", matching(it.group_pattern)],
    it.groups_running_here.length > 0 && ["Groups that run here", it.groups_running_here.map((id) => h("div", link(id, "group", { id })))],
    ["ACLs and quotas", it.copies_acls ? "copied" : "not copied"],
    ["Throttle", it.throttle ? `${bytes(it.throttle)}/s for each broker` : "none"],
    it.promoted_topics > 0 && ["Promoted", counted(it.promoted_topics, "topic")],
    it.not_copied.length > 0 && ["Not copied", it.not_copied.map((line) => h("div", line))],
  ]);
}

export const mirror = {
  title: "Mirror",
  under: "mirrors",
  intervalMs: 1000,
  isComplete: ({ name }) => name,
  load: (get, params) => get("mirrors", params),
  view({ rows: [it] }, { params }) {
    if (!it) return [heading(params.name), empty("There is no such mirror.")];
    const trouble = ({ is_stuck: isStuck, problem, fix }) => {
      const tone = isStuck ? "bad" : "warn";
      return h(`article.card.finding.${tone}`, h("div.kind", pill(tone, isStuck ? "stuck" : "retrying")), h("div", h("p", problem), h("p.fix", fix)));
    };
    const [records, seconds] = lag(it);
    const rows = it.topics.rows.map((topic) => [topicLink(topic.name), number(topic.partitions), ...lag(topic)]);
    return [
      heading(it.name, state(it)),
      it.troubles.map(trouble),
      h("div.tiles", tile("Lag", records), tile("Behind by", seconds), tile("Topics", number(it.topics.total)), tile("Groups", number(it.groups))),
      mirrorFacts(it),
      section("Topics", null, rows.length ? table(["Topic", ">Partitions", ">Lag", ">Behind by"], rows) : empty("It copies no topic."), pager(it.topics)),
    ];
  },
};

function restorePoints({ url, listed_ms: listed, newest_ms: newest, bytes: size, points, topics, not_covered: left }) {
  const age = (ms) => duration(Math.max(0, listed - ms) / 1000);
  return [
    h(
      "div.tiles",
      tile("Newest restore point", `${age(newest)} old`, "", ["as of ", time(listed)]),
      tile("Restore points", number(points.total)),
      tile("Topics covered", number(topics.total), "", bytes(size)),
      tile("Not covered", number(left.total), left.total ? "warn" : ""),
    ),
    facts([["Bucket", url]]),
    left.total > 0 &&
      section("Not covered", null, table(["Topic", "*Why"], left.rows.map((it) => [topicLink(it.name), it.why])), pager(left, "not_covered_from")),
    section(
      "Covered by the newest point",
      null,
      topics.total ? table(["Topic", ">Partitions", ">Size"], topics.rows.map((it) => [topicLink(it.name), number(it.partitions), bytes(it.bytes)])) : empty("No topic."),
      pager(topics),
    ),
    section(
      "Restore points",
      null,
      table(["Time", "Age", "Kind", "In UTC"], points.rows.map((it) => [time(it.time_ms), age(it.time_ms), it.is_manual ? "manual" : "timed", h("code", it.time)])),
      pager(points, "points_from"),
    ),
  ];
}

const backupsHeading = () => heading("Backups", reloadButton());

export const backups = {
  title: "Backups",
  intervalMs: 1000,
  // Each load lists the bucket.
  loadsOnceFor: (params) => params,
  load: (get, params) => get("backups", params),
  failed: backupsHeading,
  view: (report) => [
    backupsHeading(),
    report.url === null
      ? empty("This cluster has no bucket, and so no backups. Set ", h("code", "remote.log.storage.system.enable"), " and ", h("code", "remote.storage.url"), " on its nodes.")
      : report.points.total
        ? restorePoints(report)
        : empty(`${report.url} holds no restore point. The cluster writes them once a topic has `, h("code", "remote.storage.enable"), "."),
  ],
};
