// A throwaway `highwater dev`, and patience.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { connect } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";

/** Only a failing test waits this long. */
export const PATIENCE_MS = 120_000;

export async function waitFor(what, find) {
  for (const deadline = Date.now() + PATIENCE_MS; ; await sleep(100)) {
    const found = await find();
    if (found) return found;
    assert(Date.now() < deadline, `waited in vain for ${what}`);
  }
}

export async function end(child) {
  if (child.exitCode === null && child.kill()) await once(child, "exit");
}

export async function startDev(test, ...flags) {
  const script = "echo $HIGHWATER_BOOTSTRAP_SERVER $HIGHWATER_LAB; exec cat";
  const dev = spawn(process.env.HIGHWATER, ["dev", ...flags, "--", "sh", "-c", script], { stdio: ["pipe", "pipe", "inherit"] });
  const children = [];
  test.after(async () => {
    for (const child of [...children, dev]) await end(child);
  });
  const [line] = await Promise.race([once(dev.stdout, "data"), once(dev, "exit").then(() => assert.fail("dev did not start"))]);
  const [bootstrap, url] = String(line).trim().split(" ");
  const env = { ...process.env, HIGHWATER_BOOTSTRAP_SERVER: bootstrap, HIGHWATER_LAB: url };
  const start = (...words) => children[children.push(spawn(process.env.HIGHWATER, words, { env, stdio: ["pipe", "ignore", "ignore"] })) - 1];
  return {
    url,
    bootstrap,
    start,
    run: async (...words) => (await promisify(execFile)(process.env.HIGHWATER, words, { env })).stdout,
    /** Writes records, given as `produce --format json` takes them. */
    async feed(records, topic, ...flags) {
      const producer = start("produce", topic, "--format", "json", ...flags);
      producer.stdin.end(records.map((it) => JSON.stringify(it)).join("\n"));
      assert.deepEqual(await once(producer, "exit"), [0, null]);
    },
    /** Sends ApiVersions under this client id, and stays connected. */
    async connectAs(clientId) {
      const [[host, port], id] = [bootstrap.split(",")[0].split(":"), Buffer.from(clientId)];
      const socket = connect(Number(port), host).on("error", () => {}).unref();
      socket.write(Buffer.from([0, 0, 0, 10 + id.length, 0, 18, 0, 0, 0, 0, 0, 1, 0, id.length, ...id]));
      await once(socket, "data");
    },
    /** Writes to a topic until the test ends. */
    write(topic, ...flags) {
      const producer = start("produce", topic, "--timeout", "10m", ...flags);
      const timer = setInterval(() => producer.stdin.write("private\n".repeat(1 + Math.random() * 4)), 40);
      producer.stdin.on("error", () => clearInterval(timer));
      producer.on("exit", () => clearInterval(timer));
    },
  };
}
