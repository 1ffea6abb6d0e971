import assert from "node:assert/strict";
import test from "node:test";
import { MARKUP, inspect, openConsole } from "./browser.js";
import { startDev, waitFor } from "./dev.js";

test("the console", async (t) => {
  const dev = await startDev(t, "--config", "offsets.topic.num.partitions=3", "--config", "share.coordinator.state.topic.num.partitions=1");
  await dev.run("topics", "create", "orders", "--partitions", "3");
  dev.write("orders");
  await dev.run("consume", "orders", "--group", MARKUP, "--max-messages", "1");
  dev.start("consume", "orders", "--group", "billing");
  dev.start("consume", "orders", "--share-group", "packers");
  const { page, assertNoFaults } = await openConsole(t, dev.url);
  t.afterEach(assertNoFaults);

  const first = page.locator('[data-key="orders:0"]');
  const brokers = (role) => first.locator(`.replica.${role}`).evaluateAll((all) => all.map((it) => it.dataset.broker));
  const watermark = async () => Number((await first.locator(".watermark").innerText()).replace(/\D/g, ""));
  const press = (name) => page.getByRole("button", { name, exact: true }).click();
  const verdict = (text) => page.locator("#verdict", { hasText: text }).waitFor();

  /** Each page must show what is given for it. */
  async function tour(mood, { topics, partition, check, whatIf }) {
    for (const [name, route, text] of [
      ["topics", "topics", topics],
      ["partitions", "partitions", "__consumer_offsets:2"],
      ["partition", "partition?topic=orders&index=0", partition],
      ["groups", "groups", "billing"],
      ["group", "group?id=billing", "orders:0"],
      ["share-group", "group?id=packers", /Oldest unfinished.*orders:2highwater/s],
      ["events", "events", "orders"],
      ["check", "check", check],
      ["what-if", `what-if?lose=["${(await spare())}"]`, whatIf],
      ["overview", "", "orders:2"],
    ]) {
      await page.goto(`${dev.url}/#/${route}`);
      await page.locator(`main > [data-key="${route.split("?")[0]}"]`, { hasText: text }).waitFor();
      assert.doesNotMatch(await page.locator("main").innerText(), /private/);
      await inspect(page, `${mood}-${name}`);
    }
  }
  const spare = async () => JSON.parse(await dev.run("lab", "status", "--json")).find((it) => it.pid).id;

  await t.test("shows a healthy cluster on every page", async () => {
    await verdict("healthy");
    await waitFor("throughput", async () => /^[1-9]/.test(await page.locator(".chart strong").first().innerText()));
    await tour("healthy", { topics: "in sync", partition: "Leader, in the ISR", check: /finding|Nothing found/, whatIf: "would go on" });
  });

  await t.test("kills a leader, and shows its successor, the smaller ISR and its return", async () => {
    const [leader] = await brokers("leader");
    assert.equal((await brokers("isr")).length, 2);
    await press(`Kill broker ${leader}`);
    await waitFor("a new leader", async () => (await brokers("leader")).some((it) => it !== leader));
    assert.deepEqual([await brokers("out"), (await brokers("isr")).length], [[leader], 1]);
    await verdict("1 node down");
    const before = await watermark();
    await waitFor("writes to go on", async () => (await watermark()) > before + 30);
    await tour("degraded", { topics: "3 under-replicated", partition: "Out of the ISR", check: "finding", whatIf: "would refuse writes" });

    await press(`Start broker ${leader}`);
    await waitFor("its return", async () => (await brokers("isr")).includes(leader));
    await verdict("healthy");
  });

  await t.test("works by keyboard, and keeps the focus while it updates", async () => {
    const [follower] = await brokers("isr");
    const focused = () => page.evaluate(() => document.activeElement.ariaLabel);
    const tabTo = async (label) => {
      for (let presses = 0; (await focused()) !== label; presses++) {
        assert(presses < 80, `Tab never reaches ${label}`);
        await page.keyboard.press("Tab");
      }
    };
    await page.locator(".brand").focus();
    await tabTo(`Faults for broker ${follower}`);
    await page.keyboard.press("Enter");
    await tabTo(`Cut power broker ${follower}`);
    const before = await watermark();
    await waitFor("an update", async () => (await watermark()) > before);
    await page.keyboard.press("Enter");
    await page.locator(".node", { hasText: "without power" }).waitFor();
    await page.keyboard.press("Shift+Tab");
    assert.equal(await focused(), `Start broker ${follower}`);
    await page.keyboard.press("Enter");
    await verdict("healthy");
  });

  await t.test("shows a user's text as text", async () => {
    await page.getByRole("link", { name: "Groups" }).click();
    await page.getByRole("link", { name: MARKUP }).click();
    await page.getByRole("heading", { name: MARKUP }).waitFor();
    assert.equal(await page.locator("main img").count(), 0);
  });

  await t.test("follows the system into the dark, unless told otherwise", async () => {
    const isDark = () => page.evaluate(() => parseInt(getComputedStyle(document.documentElement).backgroundColor.slice(4)) < 128);
    assert.equal(await isDark(), false);
    await page.emulateMedia({ colorScheme: "dark" });
    await waitFor("the dark", isDark);
    await press("Light");
    assert.equal(await isDark(), false);
  });

  await t.test("draws a page of a large topic, and finds the rest", async () => {
    await dev.run("topics", "create", "wide", "--partitions", "100", "--replication-factor", "1");
    await page.goto(`${dev.url}/#/partitions?topic=wide`);
    await page.getByText("1–24 of 100").waitFor();
    assert.equal(await page.locator(".partition").count(), 24);
    await press("Next");
    await page.getByText("25–48 of 100").waitFor();
    await page.keyboard.press("/");
    await page.keyboard.type("wide:99");
    await waitFor("the search", async () => (await page.locator(".partition h3").allInnerTexts()).join() === "wide:99");
  });

  await t.test("asks about a power cut of all nodes", async () => {
    await page.goto(`${dev.url}/#/what-if`);
    await page.getByRole("link", { name: "a power cut of all nodes" }).click();
    await page.getByText(/The quorum would be lost.*No acknowledged record would be lost/).waitFor();
    await page.getByRole("button", { name: "all nodes", pressed: true }).waitFor();
    await inspect(page, "power-cut");
  });

  await t.test("kills once for a double click, and leads from the header to all that has stopped", async () => {
    const orders = [];
    page.on("request", (it) => it.method() === "POST" && orders.push(it.postDataJSON().action));
    await page.goto(dev.url);
    await press("Kill broker 2");
    await page.getByRole("button", { name: "Start broker 2" }).hover();
    await page.mouse.down({ clickCount: 2 });
    await page.mouse.up({ clickCount: 2 });

    await page.locator("#verdict").getByRole("link", { name: "offline" }).click();
    await page.locator(".partition .pill", { hasText: "offline" }).first().waitFor();
    assert.equal(await page.locator("#verdict .pill:not(a)").count(), 0);
    assert.deepEqual(orders, ["kill"]);

    await page.getByRole("link", { name: "Check" }).click();
    const outage = page.locator(".finding.bad", { hasText: /no leader.* more/ });
    await outage.waitFor();
    await page.locator(".banner.bad", { hasText: "Part of the service has stopped" }).waitFor();
    await page.locator(".finding.plain", { hasText: "single-copy" }).waitFor();
    await inspect(page, "outage-check");
    await outage.getByRole("link", { name: /All \d+ partitions/ }).click();
    const [{ partitions }] = JSON.parse(await dev.run("topics", "describe", "wide", "--json"));
    const leaderless = partitions.filter((it) => it.leader === null).map((it) => it.partition);
    assert.equal(await page.locator('[data-label="Partitions"]').innerText(), leaderless.join(", "));
    await inspect(page, "outage-finding");
  });

  await t.test("outlives every broker, and brings them back", async () => {
    await page.goto(dev.url);
    await dev.run("lab", "kill", "1", "3");
    await verdict("no broker answers");
    await inspect(page, "all-down");
    for (const id of [1, 2, 3]) await press(`Start broker ${id}`);
    await verdict("healthy");
  });
});
