// Retries and token renewal, against a server that returns scripted responses.
// tests/storefront runs the client in Chromium against kgserve itself.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { test } from "node:test";
import { Client } from "../dist/index.js";

/** Each of `responses` is a status, "drop" to close the connection, or "stall" to never respond. */
async function startServer(context, responses) {
  const requests = [];
  const server = createServer(async (request, response) => {
    const body = JSON.parse((await text(request)) || "null");
    requests.push({ url: request.url, authorization: request.headers.authorization, body });
    const status = responses.shift() ?? 200;
    if (status === "drop") request.socket.destroy();
    if (typeof status !== "number") return;
    response.writeHead(status, {
      "Content-Type": status === 200 ? "application/json" : "application/problem+json",
    });
    response.end(JSON.stringify({ detail: "scripted", errors: [{ field: "k", message: "scripted" }] }));
  }).listen(0, "127.0.0.1");
  await once(server, "listening");
  context.after(() => server.close().closeAllConnections());
  return { url: `http://127.0.0.1:${server.address().port}/`, requests };
}

function createToken(userId, signature) {
  return `kgt_0.${Buffer.from(JSON.stringify({ user_id: userId })).toString("base64url")}.${signature}`;
}

test("an event is retried with the same event_id and the token's user", async (context) => {
  const { url, requests } = await startServer(context, ["drop", 503]);
  await new Client({ url, token: createToken("zoë???>>>", "a") }).record({ item_id: "42" });
  const [event] = requests[0].body;
  assert.equal(event.user_id, "zoë???>>>");
  assert.match(event.event_id, /^[\d-]{7,}$/);
  assert.deepEqual(
    requests.map(({ body }) => body),
    [[event], [event], [event]],
  );
});

test("a 422 is not retried, and names the field", async (context) => {
  const { url, requests } = await startServer(context, [422]);
  const expected = { name: "RefusedError", status: 422, errors: [{ field: "k", message: "scripted" }] };
  await assert.rejects(new Client({ url }).trending(), expected);
  assert.equal(requests.length, 1);
});

test("timeouts end in UnavailableError after the last retry", async (context) => {
  const { url } = await startServer(context, ["stall", "stall"]);
  const client = new Client({ url, timeoutMs: 200, retries: 1 });
  await assert.rejects(client.latest(), { name: "UnavailableError", message: /after 1 retries/ });
});

test("concurrent requests renew an expired token once", async (context) => {
  const { url, requests } = await startServer(context, []);
  const rejecting = await startServer(context, [401, 401, 401, 401]);
  let tokenCount = 0;
  const token = async () => createToken("ann", ++tokenCount);
  await new Client({ url, token }).latest();
  assert.equal(requests[0].authorization, `Bearer ${createToken("ann", 1)}`);

  const client = new Client({ url: rejecting.url, token });
  const results = await Promise.allSettled([client.latest(), client.trending()]);
  assert.deepEqual(
    results.map(({ reason }) => reason.status),
    [401, 401],
  );
  const signatures = rejecting.requests.map(({ authorization }) => authorization.at(-1));
  assert.deepEqual(signatures.sort(), ["2", "2", "3", "3"]);
});

test("ids and repeated options are encoded", async (context) => {
  const { url, requests } = await startServer(context, []);
  await new Client({ url, key: "key\n" }).similar("a/b?", { filter: ["x:1&2", "y:3"], user_id: null });
  assert.equal(requests[0].url, "/items/a%2Fb%3F/similar?filter=x%3A1%262&filter=y%3A3");
  assert.equal(requests[0].authorization, "Bearer key");
});
