// What each client needs in order to reach this server.
/* exported clientConfigs */

/**
 * The token is left for the user to fill in, so that it is never on the screen.
 * @param {string[]} transports @param {boolean} needsToken @returns {Record<string, string>}
 */
function clientConfigs(transports, needsToken) {
  const type = transports.includes("streamable") ? "http" : "sse";
  const url = location.origin + (type === "http" ? "/mcp" : "/sse");
  const headers = needsToken ? { Authorization: "Bearer YOUR_TOKEN" } : undefined;
  const header = headers ? ` --header "Authorization: ${headers.Authorization}"` : "";
  const json = (/** @type {object} */ config) => JSON.stringify(config, null, 2);
  return {
    "Claude Code": `claude mcp add --transport ${type} python '${url}'${header}`,
    Cursor: json({ mcpServers: { python: { url, headers } } }),
    "VS Code": json({ servers: { python: { type, url, headers } } }),
    "Claude Desktop (starts its own server)": json({ mcpServers: { python: { command: "pyodide-mcp" } } }),
  };
}
