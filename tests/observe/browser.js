// Headless Chromium on the console.

import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { chromium } from "playwright-core";
import { PATIENCE_MS } from "./dev.js";

const FLAGS = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update", "--disable-sync"];

/** The test fails if the page throws, breaks its content security policy, or asks another origin for anything. */
export async function openConsole(test, url, options = {}) {
  const browser = await chromium.launch({ executablePath: String(execSync("command -v chromium")).trim(), args: FLAGS });
  const page = await browser.newPage({ viewport: { width: 1320, height: 860 }, reducedMotion: "reduce", ...options });
  const faults = [];
  test.after(() => browser.close());
  page.setDefaultTimeout(PATIENCE_MS);
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("console", (it) => /Content.Security.Policy|Trusted/.test(it.text()) && faults.push(it.text()));
  page.on("request", (it) => it.url().startsWith(`${url}/`) || faults.push(it.url()));
  await page.goto(url);
  return { page, assertNoFaults: () => assert.deepEqual(faults, []) };
}

export async function screenshot(page, name) {
  if (process.env.SCREENSHOTS) await page.screenshot({ path: `${process.env.SCREENSHOTS}/${name}.png`, fullPage: true });
}
