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

  // The fullest of the low items, which will not sell out and be restocked meanwhile.
  const item = await first.locator("#low li").evaluateAll((rows) => {
    const left = (/** @type {Element} */ row) => Number(row.textContent?.replace(/\D/g, ""));
    return rows.toSorted((a, b) => left(b) - left(a))[0]?.querySelector("button")?.ariaLabel;
  });
  assert.ok(item);
  await second.getByLabel(item).waitFor();
  await press(first, item);
  await second.getByLabel(item).waitFor({ state: "detached" });

  // Unwatched, the shop stops, so throttled queries cannot stay a step apart for ever.
  for (const page of [first, second]) await page.route("**/shop/watch", (route) => route.abort());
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
