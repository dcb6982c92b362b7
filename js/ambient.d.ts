// The embedded Pyodide runtime, which is not in the source tree.
declare module "*/pyodide.mjs";

declare const console: { error(line: string): void };
declare const WebAssembly: {
  Module: new (bytes: Uint8Array) => object;
  Instance: new (module: object, imports: object) => { exports: Record<string, unknown> };
  Global: new (type: object, value: number) => { value: number };
};
