import assert from "node:assert/strict";
import { eventually, openTwo, press, stopInstance } from "./demo.js";

/** @import { TestContext } from "node:test" */
/** @import { Page } from "playwright-core" */
/** @import { Open } from "./demo.js" */

/** @type {(page: Page, selector: string) => Promise<number[]>} */
const figures = async (page, selector) =>
  (await page.locator(selector).allTextContents()).map((text) => Number(text.replace(/\D/g, "")));

/**
 * @param {TestContext} t
 * @param {Open} open
 */
export async function dashboard(t, open) {
  const [first, second] = await openTwo(open, t, "/dashboard/");
  await eventually(async () => {
    const top = await figures(first, "#top b");
    assert.equal(top.length, 10);
    assert.deepEqual(
      top,
      top.toSorted((a, b) => b - a),
    );
    assert.equal(await first.locator("#minutes rect").count(), 15);
  });

  await stopInstance(first);
  const before = await figures(first, "#revenue");
  await eventually(async () => assert.notDeepEqual(await figures(first, "#revenue"), before));

  const item = await first.locator("#low button").first().getAttribute("aria-label");
  assert.ok(item);
  await second.getByLabel(item).waitFor();
  await press(first, item);
  await second.getByLabel(item).waitFor({ state: "detached" });

  // Every price is in whole dollars, so the regions add up exactly.
  await eventually(async () => {
    const [regions, revenue, ...charts] = await Promise.all([
      figures(first, "#regions b"),
      figures(second, "#revenue"),
      ...[first, second].map((page) => figures(page, "#top b, #minutes title")),
    ]);
    assert.deepEqual([regions.reduce((sum, value) => sum + value)], revenue);
    assert.deepEqual(charts[0], charts[1]);
  });
}
