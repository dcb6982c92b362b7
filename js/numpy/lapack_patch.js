// Removes the debugging lines that OpenBLAS's `sgelsd` prints, such as "start of SGELSD", as scipy's library loads.
//
// They are only in OpenBLAS's translation of LAPACK to C. This can go when Pyodide has a release without them.

import { CODE, leb, occurrences } from "../wasm/binary_format.js";

const [NOP, CALL, DROP, SELECT] = [0x01, 0x10, 0x1a, 0x1b];

/** @param {import("../wasm/binary_format.js").WasmFile} file */
export function silenceLapack(file) {
  const routine = file.exportedFunctions().get("sgelsd_");
  const write = [CALL, ...leb(file.importedFunction("fwrite")), DROP];
  const code = file.section(CODE);
  for (const place of occurrences(code, write).filter((place) => file.functionAt(place).index === routine)) {
    // These discard the call's four arguments in its three bytes: `select` takes three values and leaves one.
    code.fill(NOP, place, place + write.length).set([SELECT, DROP, DROP], place);
  }
}
