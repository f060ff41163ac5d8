import assert from "node:assert/strict";
import { openTwo, press, shows, stopInstance } from "./demo.js";

/** @import { TestContext } from "node:test" */
/** @import { Page } from "playwright-core" */
/** @import { Open } from "./demo.js" */

/** @type {(page: Page, name: string) => import("playwright-core").Locator} */
const square = (page, name) => page.locator(`[data-square="${name}"]`);

/**
 * @param {TestContext} t
 * @param {Open} open
 */
export async function chess(t, open) {
  const [white, black] = await openTwo(open, t, "/chess/");
  await press(white, "New game");
  await press(black, "Join");
  const watcher = await open(t, "/chess/");
  await press(watcher, "Watch");

  /** @type {string[]} */
  const played = [];
  /**
   * Makes a move once the player sees all the earlier ones.
   * @param {string} written
   * @param {(page: Page) => Promise<void>} gesture
   */
  async function turn(written, gesture) {
    const page = played.length % 2 ? black : white;
    await shows(page, "#moves span", played);
    await shows(page, "#verdict", ["Your move"]);
    await gesture(page);
    played.push(written);
  }
  /** @type {(written: string, from: string, to: string) => Promise<void>} */
  const click = (written, from, to) =>
    turn(written, async (page) => {
      await square(page, from).click();
      await square(page, to).click();
    });

  await turn("e4", async (page) => {
    await square(page, "e2").focus();
    for (const key of ["Enter", "ArrowUp", "ArrowUp", "Enter"]) await page.keyboard.press(key);
  });
  await turn("a6", (page) => square(page, "a7").dragTo(square(page, "a6")));
  await click("e5", "e4", "e5");
  await black.reload();
  await click("d5", "d7", "d5");
  await click("exd6", "e5", "d6");
  await stopInstance(white);
  await click("a5", "a6", "a5");
  await click("dxc7", "d6", "c7");
  await click("a4", "a5", "a4");
  await click("cxb8=N", "c7", "b8");
  await press(white, "knight");

  for (const page of [white, black, watcher]) {
    await shows(page, "#moves span", played);
    assert.equal(await square(page, "b8").getAttribute("aria-label"), "b8, white knight");
  }
  await square(watcher, "a4").click();
  assert.equal(await watcher.locator(".target, #resign:visible").count(), 0);

  await press(white, "Offer draw");
  await shows(black, "#draw", ["Accept draw"]);
  await press(black, "Resign");
  await press(black, "Yes, resign");
  for (const page of [white, black, watcher]) {
    await shows(page, "#verdict, #hint", ["White wins", "By resignation."]);
  }
}
