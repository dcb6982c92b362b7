// Signs in with the official TypeScript SDK, uploads a CSV, analyses it and downloads the result. Prints what happened as JSON.
// Usage: oauth_client.js SERVER_URL CSV_FILE

import { createReadStream } from "node:fs";
import { request } from "node:http";
import { auth, UnauthorizedError } from "@modelcontextprotocol/sdk/client/auth.js";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const [root, csv] = process.argv.slice(2);
const serverUrl = new URL(`${root}/mcp?workspace=w`);
// Nothing listens here: the browser stops when it is sent to it.
const redirectUrl = "http://127.0.0.1:1/callback";

/** Follows redirects with cookies, as a browser would, and returns the authorization code. */
async function browse(url, user) {
  const cookies = new Map();
  while (!url.href.startsWith(redirectUrl)) {
    const response = await fetch(url, { redirect: "manual", headers: { "X-User": user, Cookie: [...cookies.values()].join("; ") } });
    for (const cookie of response.headers.getSetCookie()) cookies.set(cookie.split("=")[0], cookie.split(";")[0]);
    if (!response.headers.has("location")) throw new Error(await response.text());
    url = new URL(response.headers.get("location"), url);
  }
  if (!url.searchParams.has("code")) throw new Error(url.href);
  return url.searchParams.get("code");
}

async function signIn(user) {
  const kept = {};
  const authProvider = {
    redirectUrl,
    clientMetadata: { redirect_uris: [redirectUrl], grant_types: ["authorization_code", "refresh_token"], token_endpoint_auth_method: "none" },
    clientInformation: () => kept.client,
    saveClientInformation: (client) => void (kept.client = client),
    tokens: () => kept.tokens,
    saveTokens: (tokens) => void (kept.tokens = tokens),
    codeVerifier: () => kept.verifier,
    saveCodeVerifier: (verifier) => void (kept.verifier = verifier),
    redirectToAuthorization: async (url) => void (kept.code = await browse(url, user)),
  };
  const transport = () => new StreamableHTTPClientTransport(serverUrl, { authProvider });
  const first = transport();
  await new Client({ name: "test", version: "0" }).connect(first).catch((error) => {
    if (!(error instanceof UnauthorizedError)) throw error;
  });
  await first.finishAuth(kept.code);
  const client = new Client({ name: "test", version: "0" });
  await client.connect(transport());
  const call = async (name, args) => (await client.callTool({ name, arguments: args }, undefined, { timeout: 240_000 })).content[0].text;
  return { client, authProvider, run: (code) => call("run_python", { code }), headers: () => ({ Authorization: `Bearer ${kept.tokens.access_token}` }) };
}

const upload = (headers) =>
  new Promise((resolve, reject) => {
    const put = request(`${root}/files/mnt/data/sales.csv`, { method: "PUT", headers }, (response) => resolve(response.resume().statusCode));
    createReadStream(csv).pipe(put.on("error", reject));
  });

const [ann, bob] = [await signIn("ann"), await signIn("bob")];
const uploaded = await upload(ann.headers());
await ann.run("import pandas as pd; totals = pd.read_csv('/mnt/data/sales.csv', usecols=['shop', 'amount']).groupby('shop').amount.sum()");
const before = ann.headers().Authorization;
await auth(ann.authProvider, { serverUrl });
const reply = await ann.run("totals.to_csv('/mnt/data/totals.csv')");
const seen = {
  uploaded,
  refreshed: ann.headers().Authorization !== before,
  result: await (await fetch(/^http\S+$/m.exec(reply)[0])).text(),
  other: {
    python: await bob.run("import os; os.listdir('/mnt/data'), 'totals' in globals()"),
    resources: (await bob.client.listResources()).resources,
    download: (await fetch(`${root}/files/mnt/data/sales.csv`, { headers: bob.headers() })).status,
  },
};
console.log(JSON.stringify(seen));
await Promise.all([ann.client.close(), bob.client.close()]);
