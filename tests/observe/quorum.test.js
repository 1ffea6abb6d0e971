import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import test from "node:test";
import { promisify } from "node:util";
import { inspect, openConsole } from "./browser.js";
import { waitFor } from "./dev.js";

/** Three nodes that are brokers and controllers. Each has a loopback address that no other test uses. */
async function startCombined(t) {
  const dir = mkdtempSync(`${tmpdir()}/highwater-quorum-`);
  const host = (id) => `127.${process.pid % 250 + 1}.${(process.pid >> 8) % 250}.${id}`;
  const nodes = [1, 2, 3].map((id) => {
    const settings = [
      `node.id=${id}`,
      "process.roles=broker,controller",
      `listeners=PLAINTEXT://${host(id)}:9092,CONTROLLER://${host(id)}:9093`,
      `controller.quorum.voters=${[1, 2, 3].map((voter) => `${voter}@${host(voter)}:9093`)}`,
      `http.listener=${host(id)}:9080`,
      `log.dirs=${dir}/${id}`,
      "offsets.topic.num.partitions=3",
      "group.initial.rebalance.delay.ms=0",
    ];
    return spawn(process.env.HIGHWATER, ["serve", ...settings.flatMap((it) => ["--config", it])], { stdio: "ignore" });
  });
  const exits = nodes.map((node) => once(node, "exit"));
  t.after(async () => {
    nodes.forEach((node) => node.kill("SIGKILL"));
    await Promise.all(exits);
    rmSync(dir, { recursive: true });
  });
  const run = (...words) => promisify(execFile)(process.env.HIGHWATER, [...words, "--bootstrap-server", `${host(3)}:9092`]);
  await waitFor("three brokers", () => run("status", "--json").then((it) => JSON.parse(it.stdout).brokers.length === 3, () => false));
  return { nodes, run, url: `http://${host(3)}:9080` };
}

test("the console of a combined node", async (t) => {
  const { nodes, run, url } = await startCombined(t);
  await run("topics", "create", "orders", "--partitions", "3");
  await run("groups", "reset", "billing", "orders", "--to-latest", "--yes");
  const { page, assertNoFaults } = await openConsole(t, url);
  t.afterEach(assertNoFaults);
  const verdict = (text) => page.locator("#verdict", { hasText: text }).waitFor();
  const shows = (text) => page.locator("main", { hasText: text }).waitFor();

  await t.test("does not stay green while its server hangs", async () => {
    await verdict("healthy");
    nodes[2].kill("SIGSTOP");
    await verdict("the console does not answer");
    nodes[2].kill("SIGCONT");
    await verdict("healthy");
  });

  await t.test("changes an open forecast when the quorum is lost", async () => {
    await page.goto(`${url}/#/what-if?lose=["1"]`);
    await shows("Everything would go on");
    for (const signal of ["SIGSTOP", "SIGKILL"]) nodes.slice(0, 2).forEach((node) => node.kill(signal));
    await shows("The quorum would be lost");
    await verdict("no active controller");
  });

  await t.test("names each partition that has stopped, with the remedy", async () => {
    await page.goto(`${url}/#/partitions?topic=orders&troubled=1`);
    await waitFor("three cards", async () => (await page.locator(".partition .trouble", { hasText: "start brokers" }).count()) === 3);
    assert.equal(await page.locator(".partition .pill.good").count(), 0);
    await inspect(page, "no-quorum-partitions");
    await page.goto(`${url}/#/check`);
    await shows(/no-quorum.*orders:/s);
    assert.doesNotMatch(await page.locator("main").innerText(), /advertised\.listeners/);
    await inspect(page, "no-quorum-check");
  });

  await t.test("does not take groups that it cannot reach for none", async () => {
    await page.goto(`${url}/#/groups`);
    await shows("Some coordinators cannot be reached");
    assert.doesNotMatch(await page.locator("main").innerText(), /There are no groups/);
  });
});
