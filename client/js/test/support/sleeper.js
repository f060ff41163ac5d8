// A client in a process of its own, which a test can freeze as a phone freezes an app.

import { WebSocket } from "ws";
import { connect } from "../../src/index.js";
import { sign } from "./deployment.js";
import { ids } from "./wait.js";

const [url = "", seconds] = process.argv.slice(2);
connect({
  url,
  WebSocket,
  getToken() {
    const jwt = sign("ann", Number(seconds));
    process.send?.({ jwt });
    return jwt;
  },
})
  .collection("todos")
  .onSnapshot(({ docs }) => process.send?.({ ids: ids(docs) }));
process.on("disconnect", () => process.exit());
