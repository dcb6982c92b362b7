// Runs code in stock Pyodide under Node, with a folder at /mnt/suites, for benches/suites.py.
// Usage: node node_suite.js NODE_MODULES WHEELS FOLDER PACKAGE CODE

const [modules, wheels, folder, name, code] = process.argv.slice(2);
const { loadPyodide } = await import(`${modules}/pyodide/pyodide.mjs`);
const pyodide = await loadPyodide({
  lockFileURL: `${modules}/pyodide-lock/pyodide-lock.json`,
  packageBaseUrl: `${wheels}/`,
  packageCacheDir: wheels,
  checkAPIVersion: false,
});
pyodide.mountNodeFS("/mnt/suites", folder);
await pyodide.loadPackage(name);
await pyodide.runPythonAsync(code);
