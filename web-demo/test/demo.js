// Builds the real binary, runs its demo from an empty folder, and opens pages on it.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdirSync } from "node:fs";
import { delimiter, join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as pause } from "node:timers/promises";
import { chromium } from "playwright-core";

/** @import { TestContext } from "node:test" */
/** @import { Page } from "playwright-core" */
/** @typedef {(t: TestContext, path: string) => Promise<Page>} Open */

// Only a failing test waits this long.
const TIMEOUT_MS = 60_000;

export const MARKUP = `<img src=x onerror="document.title='run'"> {"$ne":null} $where`;

/** @param {string} folder an empty one, for the binary and all that it writes */
export async function startDemo(folder) {
  const binary = join(folder, "tidewire");
  execFileSync("go", ["build", "-o", binary, "./cmd/tidewire"], {
    cwd: new URL("../..", import.meta.url),
    stdio: "inherit",
  });
  // Its working and temporary folder, so that whatever it leaves behind shows.
  const scratch = join(folder, "scratch");
  mkdirSync(scratch);
  const child = spawn(binary, ["demo"], {
    cwd: scratch,
    env: { ...process.env, TMPDIR: scratch },
    stdio: ["ignore", "pipe", "inherit"],
  });
  const exited = once(child, "exit");
  let printed = "";
  for await (const line of createInterface(child.stdout)) {
    printed += `${line}\n`;
    if (line.startsWith("Ctrl-C")) break;
  }
  const url = printed.match(/Open +(\S+)/)?.[1];
  assert.ok(url, "the demo ended before it printed its address");
  const stop = async () => {
    child.kill("SIGINT");
    return (await exited)[0];
  };
  return { url, printed, scratch, stop };
}

export function launchBrowser() {
  const onPath = process.env.PATH?.split(delimiter).map((folder) => join(folder, "chromium"));
  const executablePath = process.env.CHROMIUM || onPath?.find(existsSync);
  assert.ok(executablePath, "put chromium on PATH, or set CHROMIUM to a browser's full path");
  return chromium.launch({ executablePath });
}

/**
 * Opens a page in a context of its own, which shares nothing with any other, like a new device.
 * The test fails if the page throws, breaks the content security policy or loads from outside.
 * @param {import("playwright-core").Browser} browser
 * @param {TestContext} t
 * @param {string} url
 */
export async function openDevice(browser, t, url) {
  const context = await browser.newContext();
  context.setDefaultTimeout(TIMEOUT_MS);
  /** @type {string[]} */
  const faults = [];
  context.on("weberror", (error) => faults.push(String(error.error().stack)));
  context.on("console", (message) => {
    if (message.text().includes("Content Security Policy")) faults.push(message.text());
  });
  context.on("request", (request) => {
    if (new URL(request.url()).origin !== new URL(url).origin) faults.push(request.url());
  });
  t.after(async () => {
    await context.close();
    assert.deepEqual(faults, []);
  });
  const page = await context.newPage();
  await page.goto(url);
  return page;
}

/**
 * Retries an assertion until it holds.
 * @param {() => unknown} check
 */
export async function eventually(check) {
  for (const deadline = Date.now() + TIMEOUT_MS; ; await pause(50)) {
    try {
      return await check();
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
  }
}

/**
 * Waits until the elements that match hold exactly these texts, in this order.
 * @param {Page} page
 * @param {string} selector
 * @param {string[]} texts
 */
export async function shows(page, selector, texts) {
  const found = page.locator(selector);
  try {
    await eventually(async () => assert.deepEqual(await found.allTextContents(), texts));
  } catch (cause) {
    // The panel tells a lost connection from a query that never caught up.
    const panel = await page.locator("#history li, #queries figcaption").allTextContents();
    throw new Error(`${selector} is wrong; the panel says: ${panel.join(" | ")}`, { cause });
  }
}

/**
 * @param {Page} page
 * @param {string} name
 */
export function press(page, name) {
  return page.getByRole("button", { name, exact: true }).click();
}

/**
 * @param {Page} page
 * @param {string} label
 * @param {string} text
 */
export async function enter(page, label, text) {
  const input = page.getByRole("textbox", { name: label, exact: true });
  await input.fill(text);
  await input.press("Enter");
}

/**
 * Waits until the page is connected, and returns its instance's name.
 * @param {Page} page
 */
export async function instanceOf(page) {
  return (await page.locator("#status", { hasText: "Live on" }).innerText()).slice(-1);
}

/**
 * Opens two devices, which the demo must put on different instances.
 * @param {Open} open
 * @param {TestContext} t
 * @param {string} path
 * @returns {Promise<[Page, Page]>}
 */
export async function openTwo(open, t, path) {
  const first = await open(t, path);
  const instance = await instanceOf(first);
  const second = await open(t, path);
  assert.notEqual(await instanceOf(second), instance);
  return [first, second];
}

/**
 * Stops the page's instance, and waits until the page has moved to the other.
 * @param {Page} page
 */
export async function stopInstance(page) {
  const other = (await instanceOf(page)) === "A" ? "B" : "A";
  // With both down, the page would take whichever it tried first once they were back.
  const visit = await page.request.post(new URL("/api/visits", page.url()).href, { data: {} });
  /** @type {{name: string, url: string}[]} */
  const instances = await visit.json();
  const url = instances.find(({ name }) => name === other)?.url ?? "";
  const readyz = new URL("/readyz", url.replace("ws:", "http:"));
  await eventually(async () => assert.equal(await (await fetch(readyz)).text(), "ready\n"));
  await press(page, "Stop my instance");
  await shows(page, "#status", [`Live on instance ${other}`]);
}
