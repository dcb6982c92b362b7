// Drives the server with the official TypeScript SDK, and prints what happened as JSON.
// Usage: typescript_sdk.js stdio|sse|streamable BINARY|URL legacy|newest
// The 1.x package speaks the revisions with `initialize`, and the 2.x package the newest.

const [kind, target, era] = process.argv.slice(2);
const modules =
  era === "legacy"
    ? ["index", "stdio", "sse", "streamableHttp"].map((name) => `@modelcontextprotocol/sdk/client/${name}.js`)
    : ["@modelcontextprotocol/client", "@modelcontextprotocol/client/stdio"];
const sdk = Object.assign({}, ...(await Promise.all(modules.map((name) => import(name)))));

const transport = {
  stdio: () => new sdk.StdioClientTransport({ command: target, env: process.env }),
  sse: () => new sdk.SSEClientTransport(new URL(target)),
  streamable: () => new sdk.StreamableHTTPClientTransport(new URL(target)),
}[kind]();
const client = new sdk.Client({ name: "test", version: "0" }, era === "legacy" ? {} : { versionNegotiation: { mode: "auto" } });
await client.connect(transport);

const run = async (args) => (await client.callTool({ name: "run_python", arguments: args })).content[0].text;
const tools = (await client.listTools()).tools.map((tool) => tool.name);
const session = /pyh_\w+/.exec(await run({ code: "x = 41" }))?.[0];
const sum = await run({ code: "x + 1", session });
const revision = client.getNegotiatedProtocolVersion?.();
console.log(JSON.stringify({ revision: revision ?? null, tools, handle: Boolean(session), sum }));
await client.close();
