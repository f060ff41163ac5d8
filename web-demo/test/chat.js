import assert from "node:assert/strict";
import { enter, instanceOf, MARKUP, openTwo, press, shows, stopInstance } from "./demo.js";

/** @import { TestContext } from "node:test" */
/** @import { Page } from "playwright-core" */
/** @import { Open } from "./demo.js" */

const TEXTS = "#messages .text";
const counted = Array.from({ length: 40 }, (_, i) => `${i + 1} of 40`);

/**
 * @param {TestContext} t
 * @param {Open} open
 */
export async function chat(t, open) {
  const [reader, writer] = await openTwo(open, t, "/chat/");
  const home = await instanceOf(reader);
  // Notes each row as it appears, since a repeat might be gone again by the end.
  const appeared = await reader.evaluateHandle(() => {
    /** @type {unknown[]} */
    const texts = [];
    new MutationObserver((records) => {
      for (const row of records.flatMap((record) => [...record.addedNodes])) {
        texts.push(/** @type {Element} */ (row).querySelector(".text")?.textContent);
      }
    }).observe(/** @type {Element} */ (document.querySelector("#messages")), { childList: true });
    return texts;
  });

  await press(writer, "Count to 40");
  await reader.getByText("2 of 40", { exact: true }).waitFor();
  await stopInstance(reader);
  // One of the two stops takes the instance that reads the change stream.
  await stopInstance(writer);
  assert.equal(await instanceOf(writer), home);
  for (const page of [reader, writer]) await shows(page, TEXTS, counted);
  assert.deepEqual(await appeared.jsonValue(), counted);

  await press(reader, "Go offline");
  await enter(writer, "Message", MARKUP);
  await shows(writer, TEXTS, [...counted, MARKUP]);
  await shows(reader, TEXTS, counted);
  await press(reader, "Go online");
  await shows(reader, TEXTS, [...counted, MARKUP]);
}

/**
 * @param {TestContext} t
 * @param {Open} open
 */
export async function scrollBack(t, open) {
  const [writer, reader] = await openTwo(open, t, "/chat/#random");
  const texts = Array.from({ length: 60 }, (_, i) => `note ${i}`);
  await writer.locator("#draft:enabled").waitFor();
  await writer.evaluate((texts) => {
    const draft = /** @type {HTMLInputElement} */ (document.querySelector("#draft"));
    for (draft.value of texts) draft.form?.requestSubmit();
  }, texts);
  for (const page of [writer, reader]) {
    await shows(page, TEXTS, texts.slice(-50));
    await page.locator("#scroller").press("Home");
    await shows(page, TEXTS, texts);
  }

  await writer.getByRole("button", { name: "Edit" }).first().press("Enter");
  await enter(writer, "New text", MARKUP);
  await writer.getByRole("button", { name: "Delete" }).nth(1).press("Enter");
  await shows(reader, TEXTS, [MARKUP, ...texts.slice(2)]);
  assert.equal(await reader.getByRole("button", { name: "Edit" }).count(), 0);
}

/**
 * @param {TestContext} t
 * @param {Open} open
 */
export async function privateRoom(t, open) {
  const [owner, member] = await openTwo(open, t, "/chat/");
  const name = await member.locator("#me .name").innerText();
  const room = "<b>plans</b>";
  await press(owner, "+ New room");
  await owner.getByRole("checkbox").check();
  await enter(owner, "Room name", room);
  await shows(owner, "#room-name", [room]);
  await enter(owner, "Message", "members only");

  /** @param {Page} page */
  const isShutOut = async (page) => {
    await page.locator('#messages[data-empty^="You are not a member"]').waitFor();
    await shows(page, TEXTS, []);
    await shows(page, "#rooms a", ["general", "random"]);
  };
  await member.goto(owner.url());
  await isShutOut(member);

  await owner.getByLabel("Guest to add").selectOption(name);
  await press(owner, "Add");
  await shows(member, TEXTS, ["members only"]);
  await enter(member, "Message", "thanks");
  await shows(owner, TEXTS, ["members only", "thanks"]);

  await press(owner, `Remove ${name}`);
  await isShutOut(member);
}
