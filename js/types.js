// The parts of Pyodide that we use. Most are private, so it publishes no types for them.

/**
 * @typedef {object} Module Emscripten's module
 * @property {Uint8Array} HEAPU8
 * @property {Int32Array} HEAP32
 * @property {Float32Array} HEAPF32
 * @property {Float64Array} HEAPF64
 * @property {BigInt64Array} HEAP64
 * @property {number} _tzname
 * @property {(pointer: number, longest?: number) => string} UTF8ToString
 * @property {(text: string, pointer: number, size: number) => number} stringToUTF8
 * @property {(text: string) => number} stringToNewUTF8
 * @property {(text: string) => number} lengthBytesUTF8
 * @property {{ get(pointer: number): (...parameters: number[]) => unknown }} wasmTable
 * @property {(body: (...parameters: number[]) => unknown, signature: string) => number} addFunction
 * @property {(size: number) => number} mmapAlloc
 * @property {number} _Py_EMSCRIPTEN_SIGNAL_HANDLING
 * @property {{ 0: number }} Py_EmscriptenSignalBuffer
 * @property {{ pollAsync?: () => Promise<number> | null }} SOCKFS
 */

/** @typedef {{ callPromising(id: number): Promise<void> }} Entry a Python function */

/**
 * @typedef {object} Pyodide
 * @property {any} FS
 * @property {{ dirname(path: string): string, basename(path: string): string, normalize(path: string): string }} PATH
 * @property {Record<string, number>} ERRNO_CODES
 * @property {Module} _module
 * @property {{ fatal_error(error: unknown): void }} _api
 * @property {(name: string) => any} pyimport
 * @property {(code: string) => unknown} runPython
 * @property {() => Uint8Array} makeMemorySnapshot
 * @property {(options: object) => void} setStdin
 * @property {(options: object) => void} setStdout
 * @property {(options: object) => void} setStderr
 */

export {};
