// Removes the debugging lines that OpenBLAS's `sgelsd` prints, such as "start of SGELSD", as scipy's library loads
// (js/image/library_patches.js).
//
// The lines are only in OpenBLAS's translation of LAPACK to C. This patch can go when Pyodide has a release without
// them.

import { CODE, leb, occurrences } from "../wasm/binary_format.js";

const [NOP, CALL, DROP, SELECT] = [0x01, 0x10, 0x1a, 0x1b];

/** @param {import("../wasm/binary_format.js").WasmFile} file */
export function silenceLapack(file) {
  const routine = file.exportedFunctions().get("sgelsd_");
  const write = [CALL, ...leb(file.importedFunction("fwrite")), DROP];
  const code = file.section(CODE);
  for (const offset of occurrences(code, write).filter((offset) => file.functionAt(offset).index === routine)) {
    // The new instructions discard the call's four arguments in its three bytes: `select` takes three values and leaves
    // one.
    code.fill(NOP, offset, offset + write.length).set([SELECT, DROP, DROP], offset);
  }
}
