import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { resolve } from "node:path";
import test from "node:test";
import { end, startDev, waitFor } from "./dev.js";

const RULES = resolve("deploy/monitoring/alerts.yml");

async function freePort() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address();
  await once(server.close(), "close");
  return port;
}

/** It scrapes the nodes of that `dev`, and nothing else. Returns a function that runs a query. */
async function startPrometheus(t, dev) {
  const [dir, address] = [mkdtempSync(`${tmpdir()}/highwater-prometheus-`), `127.0.0.1:${await freePort()}`];
  const config = {
    global: { scrape_interval: "1s", evaluation_interval: "1s" },
    rule_files: [RULES],
    scrape_configs: [{ job_name: "highwater", http_sd_configs: [{ url: `${dev.url}/targets` }] }],
  };
  writeFileSync(`${dir}/prometheus.yml`, JSON.stringify(config));
  const flags = [`--config.file=${dir}/prometheus.yml`, `--storage.tsdb.path=${dir}`, `--web.listen-address=${address}`];
  const prometheus = spawn("prometheus", [...flags, "--log.level=error"], { stdio: ["ignore", "ignore", "inherit"] });
  t.after(() => end(prometheus).then(() => rmSync(dir, { recursive: true })));
  await waitFor("Prometheus", () => fetch(`http://${address}/-/ready`).then((it) => it.ok, () => false));
  return async (query) => {
    const answer = await (await fetch(`http://${address}/api/v1/query?${new URLSearchParams({ query })}`)).json();
    assert.equal(answer.status, "success", query);
    return answer.data.result;
  };
}

test("Prometheus fills the dashboard, and alerts when a broker is stopped", async (t) => {
  const dev = await startDev(t, "--config", "offsets.topic.num.partitions=1", "--config", "share.coordinator.state.topic.num.partitions=1");
  await dev.run("topics", "create", "orders", "--partitions", "3");
  dev.write("orders");
  dev.start("consume", "orders", "--group", "billing");
  dev.start("consume", "orders", "--share-group", "packers");
  const ask = await startPrometheus(t, dev);
  await waitFor("all four nodes", async () => (await ask("highwater_ready == 1")).length === 4);

  const { panels } = JSON.parse(readFileSync("deploy/monitoring/dashboard.json"));
  for (const { expr } of panels.flatMap((it) => it.targets ?? [])) {
    const query = expr.replaceAll("$job", "highwater").replaceAll("$__rate_interval", "1m");
    await waitFor(`data for ${query}`, async () => (await ask(query)).length);
  }
  await waitFor("a share group", async () => (await ask("highwater_sharegroup_lag_seconds")).length);
  const names = new Set((await ask('{job="highwater"}')).map((it) => it.metric.__name__.replace(/_(bucket|count)$|(?<=seconds)_sum$/, "")));
  // This cluster has no TLS and no mirror. tests/cluster checks those metrics.
  ["certificate_expiry_timestamp_seconds", "mirror_stuck", "mirror_lag_seconds"].forEach((it) => names.add(`highwater_${it}`));
  // Nor has it a bucket. tests/tiering checks these.
  ["tiering_stuck", "restore_point_age_seconds"].forEach((it) => names.add(`highwater_${it}`));
  const mentioned = (file) => readFileSync(file, "utf8").match(/\b(kafka|highwater)_[a-z_]+/g);
  assert.deepEqual(mentioned(RULES).filter((it) => !names.has(it)), [], "a rule names a metric that does not exist");
  const manual = readFileSync("docs/monitoring.md", "utf8");
  const isDocumented = (name) => [...manual.matchAll(/^\| (?:`(\w+)`)? ?\| (.*?) \|/gm)].some(([, prefix, rest]) =>
    [...rest.matchAll(/`(\w+)`/g)].some(([, it]) => (prefix ?? "") + it === name));
  assert.deepEqual([...names].filter((it) => /^(kafka|highwater|process)_/.test(it) && !isDocumented(it)), []);

  const alert = 'ALERTS{alertname="HighwaterUnderReplicatedPartitions"}';
  await waitFor("silence", async () => (await ask(alert)).length === 0);
  await dev.run("lab", "stop", "2");
  await waitFor("the alert to fire", async () => (await ask(alert)).some((it) => it.metric.alertstate === "firing"));
  assert.deepEqual(await ask('ALERTS{severity="critical", alertname!~".*Disk.*"}'), []);
  await dev.run("lab", "start", "2", "--wait");
  await waitFor("the alert to end", async () => (await ask(alert)).length === 0);
});
