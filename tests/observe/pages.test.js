import assert from "node:assert/strict";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import test from "node:test";
import { MARKUP, inspect, openConsole } from "./browser.js";
import { startDev, waitFor } from "./dev.js";

const LONG_NAME = `eu.${"payments_settled_".repeat(5)}v2`;
const ORDER = '{"id":9007199254740993,"items":[{"sku":"a,{b}"}],"tags":[]}';

test("the console's pages for topics, records, clients, mirrors and backups", async (t) => {
  const small = ["--brokers", "1", "--config", "offsets.topic.num.partitions=1"];
  const [dev, source] = await Promise.all([startDev(t, ...small, "--tiered"), startDev(t, ...small)]);
  const { page, assertNoFaults } = await openConsole(t, dev.url);
  t.afterEach(assertNoFaults);
  const visit = (route) => page.goto(`${dev.url}/#/${route}`);
  const shows = (text) => page.locator("main", { hasText: text }).waitFor();
  const press = (name) => page.getByRole("button", { name, exact: true }).click();
  const follow = (name) => page.locator("main").getByRole("link", { name, exact: true }).click();
  const fill = (label, text) => page.getByLabel(label, { exact: true }).fill(text);
  const values = () => page.locator(".records .value .data").allTextContents();
  const awaitValues = (...wanted) => waitFor(wanted, async () => (await values()).join() === wanted.join());

  await t.test("creates a topic, and says why it cannot", async () => {
    await visit("topics");
    await page.getByText("Create a topic").click();
    await fill("Name", MARKUP);
    await press("Create");
    await page.locator("#toast .bad").waitFor();
    await fill("Name", "orders");
    await fill("Partitions", "2");
    await press("Create");
    await page.getByText("Created topic orders: 2 partitions").waitFor();
    await dev.run("topics", "create", LONG_NAME);
    await shows(LONG_NAME);
    await inspect(page, "topics");
  });

  await t.test("writes a record once for a double click, and shows its markup as text", async () => {
    await follow("orders");
    await follow("Records");
    await shows("There are no records here");
    await page.getByText("Write a record").click();
    await fill("Record's key", MARKUP);
    await fill("Value", MARKUP);
    await fill("To partition", "1");
    await page.getByRole("button", { name: "Write" }).dblclick({ delay: 100 });
    await awaitValues(MARKUP);
    assert.equal(await page.locator(".records .key").innerText(), MARKUP);
    assert.equal(await dev.run("consume", "orders", "--from-beginning", "--until-end"), `${MARKUP}\n`);
    await inspect(page, "write");
  });

  await t.test("finds records by offset, time and key, and pages through them", async () => {
    const start = Date.now() + 60_000 - (Date.now() % 60_000) + 1000;
    const numbered = Array.from({ length: 30 }, (_, n) => ({ key: `k${n % 20}`, value: `v${n}`, timestamp: start + n * 1000 }));
    const odd = [{ value: { base64: "AAAAAAH/" }, headers: [{ key: MARKUP, value: MARKUP }] }, { key: "gone", value: null }, { key: "order", value: ORDER }];
    await dev.feed([...numbered, ...odd.map((it) => ({ ...it, timestamp: start + 40_000 }))], "orders", "--partition", "0");
    await press("Reload");
    await shows(/gone.*null.*0x0000000001ffbinary, 6 B/s);
    await press("JSON");
    await shows('"id": 9007199254740993');
    assert.equal((await values())[0], '{\n  "id": 9007199254740993,\n  "items": [\n    {\n      "sku": "a,{b}"\n    }\n  ],\n  "tags": []\n}');
    await inspect(page, "records");
    await follow("Older");
    await awaitValues("v7", "v6", "v5", "v4", "v3", "v2", "v1", "v0", MARKUP);

    await follow("By key");
    await fill("Key", "k3");
    await press("Show");
    await awaitValues("v23", "v3");
    await follow("By time");
    await fill("From", new Date(start + 29_000).toLocaleString("sv").replace(" ", "T"));
    await press("Show");
    await waitFor("the records since then", async () => (await values())[0] === "v29");
    await inspect(page, "records-by-time");
    await follow("By offset");
    await fill("From offset", "28");
    await press("Show");
    await waitFor("the records from there", async () => (await values())[0] === "v28");
    await follow("offset 29");
    await awaitValues("v29");
  });

  await t.test("shows a topic's settings, producers and groups, and who has each partition", async () => {
    await dev.run("topics", "alter", "orders", "--config", "retention.ms=7776000000", "--config", "remote.storage.enable=true");
    dev.write("orders");
    dev.start("consume", "orders", "--group", MARKUP);
    await dev.run("groups", "reset", "elsewhere", LONG_NAME, "--to-latest", "--yes");
    await visit("topic?topic=orders");
    await shows(/Retention90 days.*Producers.*highwater.*Groups.*Stable.*retention\.ms7776000000/s);
    assert.doesNotMatch(await page.locator("main").innerText(), /elsewhere/);
    await inspect(page, "topic");
    await follow(MARKUP);
    await waitFor("two owners", async () => (await page.locator(".owner").count()) === 2);
    const member = await page.locator('[data-label="Member"]').last().innerText();
    assert.deepEqual(await page.locator(".owner small").allInnerTexts(), [member, member]);
    await inspect(page, "group");
  });

  await t.test("lists clients, with markup in a client id as text", async () => {
    await dev.connectAs(MARKUP);
    await visit("clients");
    await page.getByRole("row").filter({ hasText: MARKUP }).waitFor();
    await shows("writes and reads orders");
    await inspect(page, "clients");
    await page.getByRole("searchbox").fill("onerror");
    await waitFor("the search", async () => (await page.locator("tbody tr").count()) === 1);
  });

  await t.test("lists restore points, and the topics that they leave out", async () => {
    await dev.run("backups", "create");
    await visit("backups");
    await shows(new RegExp(`${LONG_NAME}.*Covered by the newest point.*orders.*manual`, "s"));
    await inspect(page, "backups");
  });

  await t.test("shows a mirror with its lag", async (t) => {
    const dir = mkdtempSync(`${tmpdir()}/highwater-mirror-`);
    t.after(() => rmSync(dir, { recursive: true }));
    await source.run("topics", "create", "legacy");
    writeFileSync(`${dir}/source.properties`, `bootstrap.servers=${source.bootstrap}`);
    await dev.run("mirrors", "create", "move", "--source-config", `${dir}/source.properties`);
    await visit("");
    const row = page.getByRole("row").filter({ hasText: source.bootstrap });
    await waitFor("a level mirror", async () => /^move\s+running\s+\S+\s+1\s+0\s+0 s$/.test((await row.innerText()).trim()));
    await dev.run("mirrors", "pause", "move");
    await visit("mirrors");
    await waitFor("a rising lag", async () => /paused.*\s[1-9][\d.]* s$/s.test((await row.innerText()).trim()));
    await inspect(page, "mirrors");
    await follow("move");
    await shows(/paused.*Source's cluster id.*legacy/s);
    await inspect(page, "mirror");
  });

  await t.test("makes sense of a link that is cut off anywhere", async () => {
    const cuts = ["part", "partition", "partition?topic=ord", "partition?topic=orders&index=", "group", "group?i", "topic?topic=", "records", "mirror", "finding?code=offl", 'what-if?lose=["1'];
    for (const [route, text] of [
      ...cuts.map((route) => [route, "This link is incomplete"]),
      ["topic?topic=ord", "there is no topic ord"],
      ["group?id=els", "There is no such group"],
      ["records?topic=orders&at=12.1", "this link is incomplete"],
      ["records?topic=orders&by=time&time=%2", "the time must be a whole number"],
    ]) {
      await visit("events");
      await shows("Internal topics too");
      await visit(route);
      await shows(text);
      assert.doesNotMatch(await page.locator("main").innerText(), /undefined|NaN/, route);
    }
    await inspect(page, "cut-link");
  });

  await t.test("hides the records on a node's own console, which has no login", async (t) => {
    const [{ http }] = JSON.parse(await dev.run("lab", "status", "--json")).filter((it) => it.role === "broker");
    await page.close();
    const own = await openConsole(t, `http://${http}`);
    await own.page.goto(`http://${http}/#/records?topic=orders`);
    await own.page.getByText("http.console.records=true").waitFor();
    assert.equal(await own.page.getByText("Write a record").count(), 0);
    await inspect(own.page, "records-hidden");
    own.assertNoFaults();
  });
});
