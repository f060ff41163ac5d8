// What every demo starts from: a guest, a connected client, and a way to write.

import { connect } from "@tidewire/client";
import { avatar, byId, h, toast } from "./dom.js";
import { call, signIn } from "./guest.js";
import { showConnection } from "./panel.js";

/** @import { Store } from "@tidewire/client" */
/** @import { Guest } from "./guest.js" */

addEventListener("error", (event) => toast(event.error));

/** Each tab is a guest of its own, so that one person can play both sides. */
export async function startTab() {
  const guest = await signIn(sessionStorage, "guest.v1");
  return start(guest, { secondTab: () => new URL(location.href) });
}

/**
 * @param {Guest} guest
 * @param {{store?: Store, secondTab: () => URL}} options
 */
export function start(guest, { store, secondTab }) {
  const db = connect({
    url: guest.instances.map((instance) => instance.url),
    getToken: async () => (await call(guest.session, "POST /api/token")).jwt,
    store,
    onError: toast,
  });

  /**
   * Calls the write API. A refusal is shown to the user, and gives undefined.
   * @param {string} route
   * @param {unknown} [body]
   * @returns {Promise<{id: string} | undefined>} the id, if the write made a document
   */
  async function write(route, body) {
    try {
      if (db.state.status === "offline") throw new Error("You are offline. Go online first.");
      return (await call(guest.session, route, body)) ?? { id: "" };
    } catch (error) {
      toast(error);
      return undefined;
    }
  }

  byId("me").append(avatar(guest.name), h("span", { class: "name" }, guest.name));
  showConnection(db, guest.instances, secondTab, (name) =>
    write(`POST /api/instances/${name}/restart`),
  );
  return { db, me: guest.name, session: guest.session, write };
}
