import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["target/", "cache/", "pyodide-packages/"] },
  js.configs.recommended,
  { files: ["js/**"], languageOptions: { globals: { console: "readonly", WebAssembly: "readonly" } } },
  { files: ["console/**"], languageOptions: { globals: globals.browser } },
  { files: ["tests/**", "benches/**"], languageOptions: { globals: globals.node } },
];
