// A partition as people draw it: a bar for each replica's log, and the high watermark across them.

import { h } from "./dom.js";
import { HEALTH, number, partitionLink, pill } from "./parts.js";

const ROLES = { leader: "leader", isr: "in sync", elr: "eligible", joining: "joining", out: "out of sync" };
const MAX_REMEMBERED = 5000;
const SHORTEST_WINDOW = 40;

/** A broker that is down cannot say where its log ends, so the page shows where it last did. */
const lastSeen = new Map();

function logOf(partition, { broker, log }) {
  const key = `${partition.topic_id} ${partition.index} ${broker}`;
  if (!log) return lastSeen.get(key);
  lastSeen.delete(key);
  lastSeen.set(key, log);
  if (lastSeen.size > MAX_REMEMBERED) lastSeen.delete(lastSeen.keys().next().value);
  return log;
}

/** Logs differ only near their ends, so that is the part that is drawn. The scale changes by doubling. */
function scaleOf(logs, watermark) {
  const [ends, start] = [logs.map((it) => it.end), Math.min(...logs.map((it) => it.start))];
  if (!ends.length) return { from: 0, span: SHORTEST_WINDOW, isCut: false };
  const [lowest, highest] = [Math.min(...ends, watermark ?? Infinity), Math.max(...ends)];
  const span = SHORTEST_WINDOW * 2 ** Math.max(0, Math.ceil(Math.log2(((highest - lowest) * 1.4) / SHORTEST_WINDOW)));
  const from = Math.max(start, highest - span * 0.9);
  return { from, span, isCut: from > start };
}

export function drawPartition(partition, isLarge = false) {
  const { replicas, high_watermark: watermark } = partition;
  const logs = replicas.map((it) => logOf(partition, it));
  const { from, span, isCut } = scaleOf(logs.filter(Boolean), watermark);
  const at = (offset) => `${(100 * Math.max(0, offset - from)) / span}%`;
  // The cells are of whole offsets, so they drift left as the log grows.
  const cell = span / SHORTEST_WINDOW;
  const grid = `--shift: ${-((from % (cell * 5)) / span) * 100}cqw`;
  const leaderEnd = replicas.find((it) => it.role === "leader")?.log?.end;

  const row = (replica, index) => {
    const [log, isStale] = [logs[index], !replica.log];
    const behind = log && leaderEnd > log.end && replica.role !== "isr" && `−${number(leaderEnd - log.end)}`;
    // Beyond its own mark, a replica that is out of sync may hold records that the leader does not.
    const committed = !isStale && replica.role === "isr" ? watermark : log?.high_watermark;
    const bar = log && [
      h("i.held", { style: `width: ${at(log.end)}` }),
      h("i.committed", { style: `width: ${at(Math.min(log.end, committed))}` }),
    ];
    return h(
      `div.replica.${replica.role}.${isStale ? "stale" : ""}`,
      { role: "listitem", "data-broker": replica.broker },
      h("span.who", `broker ${replica.broker}`, isLarge && replica.rack !== null && h("small", `rack ${replica.rack}`)),
      h("span.role", isStale && replica.role === "isr" ? "unknown" : ROLES[replica.role]),
      h("span.track", bar, h("i.cells"), isStale && h("em", log ? "last seen" : "no answer")),
      h("span.end", log ? number(log.end) : "–", behind && h("small", behind)),
    );
  };
  const [tone, word] = partition.health !== "offline" && replicas.every((it) => !it.log) ? ["bad", "no answer"] : HEALTH[partition.health];
  const isLow = watermark - from < span * 0.45;
  const mark = h(`div.watermark.${isLow ? "low" : ""}`, { style: `left: ${at(watermark)}` }, h("span", `high watermark ${number(watermark)}`));
  return h(
    `article.card.partition.${isLarge ? "large" : ""}.${isCut ? "cut" : ""}`,
    { "data-key": `${partition.topic}:${partition.index}`, style: grid },
    h("div.title", !isLarge && h("h3", partitionLink(partition)), pill(tone, word), h("small", `epoch ${partition.leader_epoch}`)),
    h("div.logs", h("div", { role: "list" }, replicas.map(row)), h("div.marks", watermark !== null && mark)),
    (isLarge || tone === "bad") && partition.trouble && h("p.trouble", `${partition.trouble}; ${partition.remedy}`),
    partition.lost_from.map((it) => h("p.trouble", `An election may have lost records from offset ${number(it)} on.`)),
    replicas.filter((it) => it.log?.problem).map((it) => h("p.trouble", `Broker ${it.broker}: ${it.log.problem}`)),
  );
}

export function legend() {
  const item = (kind, text) => h("span", h(`i.${kind}`), text);
  return h("div.legend", item("committed", "committed"), item("held", "not yet committed"), item("mark", "high watermark"));
}
