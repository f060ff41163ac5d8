// The dashboard: every figure is a row of a live group that the gateway keeps up to date.

import { startTab } from "../shared/app.js";
import { byId, h, listOf } from "../shared/dom.js";
import { send } from "../shared/guest.js";
import { live } from "../shared/panel.js";
import { columns, ring } from "./charts.js";

/** @import { Collection } from "@tidewire/client" */
/** @typedef {{_id: string, name: string, quantity: number}} Item */

const WATCH_EVERY_MS = 3000;

const { db, session, write } = await startTab();
const orders = db.collection("orders");
/** @type {Collection<Item>} */
const inventory = db.collection("inventory");

/** @param {Intl.NumberFormatOptions} options */
function dollars(options) {
  const { format } = new Intl.NumberFormat("en", {
    style: "currency",
    currency: "USD",
    ...options,
  });
  return (/** @type {number} */ cents) => format(cents / 100);
}
const money = dollars({ maximumFractionDigits: 0 });
const shortMoney = dollars({ notation: "compact", maximumSignificantDigits: 3 });
const exactMoney = dollars({});

live(
  "Totals",
  () =>
    orders
      .group({
        _id: null,
        orders: { $sum: 1 },
        cents: { $sum: "$cents" },
        units: { $sum: "$units" },
      })
      .throttle(500),
  ({ docs: [all] }) => {
    if (!all) return;
    byId("revenue").textContent = money(all.cents);
    byId("orders").textContent = all.orders.toLocaleString("en");
    byId("average").textContent = exactMoney(all.cents / all.orders);
    byId("units").textContent = all.units.toLocaleString("en");
  },
);

live(
  "Revenue per minute",
  () =>
    orders
      .group({ _id: { $dateTrunc: { date: "$at", unit: "minute" } }, cents: { $sum: "$cents" } })
      .orderBy("_id")
      .throttle(500),
  ({ docs }) => {
    const points = docs.map(({ _id, cents }) => ({
      label: _id.toLocaleTimeString([], { timeStyle: "short", hourCycle: "h23" }),
      value: cents,
    }));
    byId("minutes").replaceChildren(points.length > 0 ? columns(points, shortMoney) : "");
  },
);

live(
  "By region",
  () =>
    orders
      .group({ _id: "$region", cents: { $sum: "$cents" } })
      .orderBy("_id")
      .throttle(500),
  ({ docs }) => {
    byId("ring").replaceChildren(ring(docs.map(({ cents }) => cents)));
    byId("regions").replaceChildren(
      ...docs.map(({ _id, cents }, i) =>
        h("li", { "--colour": `var(--series-${i})` }, _id, h("b", {}, money(cents))),
      ),
    );
  },
);

live(
  "Top ten",
  () =>
    orders
      .group({ _id: "$product", cents: { $sum: "$cents" } })
      .orderBy("cents", "desc")
      .limit(10)
      .throttle(500),
  ({ docs }) => {
    byId("top").replaceChildren(
      ...docs.map(({ _id, cents }) =>
        h(
          "li",
          {},
          _id,
          h("span", { class: "bar", "--share": cents / docs[0]?.cents }),
          h("b", {}, money(cents)),
        ),
      ),
    );
  },
);

const showLow = listOf(byId("low"), (/** @type {Item} */ { _id, name, quantity }) => {
  const click = () => write(`POST /api/inventory/${_id}/restock`);
  return h(
    "li",
    {},
    name,
    h("span", { class: "tag warn" }, quantity > 0 ? `${quantity} left` : "Sold out"),
    h("button", { class: "quiet", "aria-label": `Restock ${name}`, click }, "Restock"),
  );
});
live(
  "Low stock",
  () => inventory.where("quantity", "<=", 10).orderBy("name"),
  ({ docs }) => showLow(docs),
);

// The shop stops trading soon after the last of these, so a hidden tab costs nothing.
function keepTrading() {
  if (document.hidden || db.state.status === "offline") return;
  send(session, "POST /api/shop/watch").catch(() => {}); // the panel shows an outage
}
setInterval(keepTrading, WATCH_EVERY_MS);
document.addEventListener("visibilitychange", keepTrading);
db.onState(keepTrading);
