// Every demo's story, in turn, on one run of the demo and one browser.

import assert from "node:assert/strict";
import { mkdtempSync, readdirSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { chat, privateRoom, scrollBack } from "./chat.js";
import { chess } from "./chess.js";
import { dashboard } from "./dashboard.js";
import { eventually, instanceOf, launchBrowser, openDevice, startDemo } from "./demo.js";
import { todo } from "./todo.js";

/** @import { Open } from "./demo.js" */

test("tidewire demo", async (t) => {
  const folder = mkdtempSync(join(tmpdir(), "tidewire-demo-test-"));
  process.once("exit", () => rmSync(folder, { recursive: true }));
  const demo = await startDemo(folder);
  t.after(demo.stop);
  const browser = await launchBrowser();
  t.after(() => browser.close());

  /** @type {Open} */
  const open = (t, path) => openDevice(browser, t, new URL(path, demo.url).href);
  const gateways = [...demo.printed.matchAll(/ws:\/\/(\S+)\/v1\/ws/g)].map((match) => match[1]);
  assert.equal(gateways.length, 2);

  // This also shows that an instance which a story stopped comes back at the same address.
  t.beforeEach(() =>
    eventually(async () => {
      for (const host of gateways) assert.ok((await fetch(`http://${host}/readyz`)).ok);
    }),
  );

  await t.test("chat shows each message once and in order as instances stop", (t) => chat(t, open));
  await t.test("chat scrolls back, and old messages stay live", (t) => scrollBack(t, open));
  await t.test("a removed member loses a private room at once", (t) => privateRoom(t, open));
  await t.test("chess carries on through a reload and a stopped instance", (t) => chess(t, open));
  await t.test("the dashboard's charts move, and agree on two instances", (t) =>
    dashboard(t, open),
  );
  await t.test("to-dos edited offline on two devices agree", (t) => todo(t, open));

  await t.test("the landing page leads to each demo, and all fit a phone", async (t) => {
    const page = await open(t, "/");
    await page.setViewportSize({ width: 360, height: 740 });
    const width = () => page.evaluate(() => document.documentElement.scrollWidth);
    for (const name of ["Chat", "Chess", "Dashboard", "To-do"]) {
      assert.equal(await width(), 360);
      await page.getByRole("heading", { name, exact: true }).click();
      await instanceOf(page);
      await page.locator("#queries", { hasText: /· live/ }).waitFor();
      assert.equal(await width(), 360, name);
      await page.getByRole("link", { name: "Tidewire" }).click();
      await page.waitForURL(demo.url);
    }
  });

  await t.test("Ctrl-C stops it and leaves no file behind", async () => {
    assert.notDeepEqual(readdirSync(demo.scratch), []);
    assert.equal(await demo.stop(), 0);
    assert.deepEqual(readdirSync(demo.scratch), []);
  });
});
