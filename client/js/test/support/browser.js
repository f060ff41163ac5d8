// Headless Chromium, and a loopback server for the pages that it loads.

import assert from "node:assert/strict";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { delimiter, extname, join } from "node:path";
import { chromium } from "playwright-core";

/** @import { AddressInfo } from "node:net" */

const TYPES = new Map([
  [".html", "text/html"],
  [".js", "text/javascript"],
]);

export function launch() {
  const folders = process.env.PATH?.split(delimiter) ?? [];
  const executablePath =
    process.env.CHROMIUM || folders.map((folder) => join(folder, "chromium")).find(existsSync);
  assert(executablePath, "these tests need chromium on PATH, or its path in CHROMIUM");
  return chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
}

/** @param {string} folder */
export async function serve(folder) {
  const server = createServer(async (request, response) => {
    const { pathname } = new URL(request.url ?? "", "http://127.0.0.1");
    const body = await readFile(join(folder, pathname)).catch(() => undefined);
    const type = TYPES.get(extname(pathname)) ?? "text/plain";
    response
      .writeHead(body ? 200 : 404, { "content-type": type, "cache-control": "max-age=600" })
      .end(body);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return {
    origin: `http://127.0.0.1:${/** @type {AddressInfo} */ (server.address()).port}`,
    close: () => server.close().closeAllConnections(),
  };
}
