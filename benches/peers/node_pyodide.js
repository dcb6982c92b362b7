// The least that a Pyodide server under Node does: one interpreter, and `run_python` on standard input and output.
// Usage: node node_pyodide.js NODE_MODULES WHEELS

import { createInterface } from "node:readline";

const [modules, wheels] = process.argv.slice(2);
const { loadPyodide } = await import(`${modules}/pyodide/pyodide.mjs`);
/** @type {string[]} */
const printed = [];
const pyodide = await loadPyodide({
  lockFileURL: `${modules}/pyodide-lock/pyodide-lock.json`,
  packageBaseUrl: `${wheels}/`,
  packageCacheDir: wheels,
  checkAPIVersion: false,
  stdout: (/** @type {string} */ line) => printed.push(line),
});

for await (const line of createInterface({ input: process.stdin })) {
  const { id, params } = JSON.parse(line);
  if (id === undefined) continue;
  const code = params.arguments?.code ?? "";
  await pyodide.loadPackagesFromImports(code, { messageCallback() {} });
  await pyodide.runPythonAsync(code);
  const content = [{ type: "text", text: printed.splice(0).join("\n") }];
  console.log(JSON.stringify({ jsonrpc: "2.0", id, result: { content } }));
}
