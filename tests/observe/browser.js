// Headless Chromium on the console.

import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { chromium } from "playwright-core";
import { PATIENCE_MS } from "./dev.js";

export const MARKUP = '<img src=x onerror="document.title=1">&amp;';

const DESKTOP = { width: 1320, height: 860 };
const PHONE = { width: 360, height: 740 };
const FLAGS = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update", "--disable-sync"];

/** The test fails if the page throws, breaks its content security policy, or asks another origin for anything. */
export async function openConsole(test, url, options = {}) {
  const browser = await chromium.launch({ executablePath: String(execSync("command -v chromium")).trim(), args: FLAGS });
  const page = await browser.newPage({ viewport: DESKTOP, reducedMotion: "reduce", ...options });
  const faults = [];
  test.after(() => browser.close());
  page.setDefaultTimeout(PATIENCE_MS);
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("console", (it) => /Content.Security.Policy|Trusted/.test(it.text()) && faults.push(it.text()));
  page.on("request", (it) => it.url().startsWith(`${url}/`) || faults.push(it.url()));
  await page.goto(url);
  return { page, assertNoFaults: () => assert.deepEqual(faults, []) };
}

async function screenshot(page, name) {
  if (process.env.SCREENSHOTS) await page.screenshot({ path: `${process.env.SCREENSHOTS}/${name}.png`, fullPage: true });
}

/** Runs in the page. Finds words that are broken although a line could hold them. */
function brokenWords() {
  const [walker, range, broken] = [document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), new Range(), []];
  for (let node; (node = walker.nextNode()); ) {
    for (const { 0: word, index } of node.data.matchAll(/(?<!\S)[\w.:]+(?!\S)/g)) {
      range.setStart(node, index);
      range.setEnd(node, index + word.length);
      const lines = new Set([...range.getClientRects()].map((it) => Math.round(it.top)));
      if (word.length <= 24 && lines.size > 1 && !node.parentElement.matches(".unseen, .skip")) broken.push(word);
    }
  }
  return broken;
}

/** Checks the open page at a desktop's width and at a phone's. */
export async function inspect(page, name) {
  for (const [viewport, suffix] of [[PHONE, "-phone"], [DESKTOP, ""]]) {
    await page.setViewportSize(viewport);
    await screenshot(page, name + suffix);
    assert.doesNotMatch(await page.locator("body").innerText(), /undefined|NaN|\[object/, name);
    assert.equal(await page.locator("main img").count(), 0, `${name} has made an element of a user's text`);
    assert.deepEqual(await page.evaluate(brokenWords), [], name + suffix);
    const overflows = await page.locator("html, .table").evaluateAll((all) => all.some((it) => it.scrollWidth > it.clientWidth));
    assert(!overflows, `${name + suffix} scrolls sideways`);
  }
}
