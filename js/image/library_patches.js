// Which libraries are rewritten as they load, and by what.

import { patchDefaultInteger } from "../numpy/default_integer_patch.js";
import { patchIconv } from "../libc/iconv.js";
import { patchNumpysBlas, patchOpenBlas } from "../numpy/kernels/blas_patch.js";
import { silenceLapack } from "../numpy/lapack_patch.js";
import { patchCore, patchLinearAlgebra } from "../numpy/numpy_patch.js";
import { WasmFile } from "../wasm/binary_format.js";
import { report } from "../runtime/wire.js";

const NO_FLAGS =
  "This build of numpy cannot report floating-point errors: it gives no warning of division by zero or overflow, " +
  "and NaN in place of LinAlgError. Use the version that `import numpy` installs.";
const NARROW =
  "This build of numpy has 32-bit default integers, which overflow silently. Use the version that `import numpy` installs.";
const SLOW = "This build of BLAS is not one that is known, so linear algebra is several times slower.";
const DEBUG_LINES = "This build of LAPACK is not one that is known, so it may print debugging lines.";
const FEW_ENCODINGS = "This build of lxml is not one that is known, so only Unicode and Latin-1 are safe to read and write.";

/** Each with something that its library exports, and what the reply says if it fails. @type {[string, (file: WasmFile) => void, string][]} */
const PATCHES = [
  ["PyInit__multiarray_umath", patchCore, NO_FLAGS],
  ["PyInit__multiarray_umath", patchDefaultInteger, NARROW],
  ["PyInit__umath_linalg", patchLinearAlgebra, NO_FLAGS],
  ["PyInit__umath_linalg", patchNumpysBlas, SLOW],
  ["openblas_get_config", patchOpenBlas, SLOW],
  ["openblas_get_config", silenceLapack, DEBUG_LINES],
  ["PyInit_etree", patchIconv, FEW_ENCODINGS],
  ["PyInit_objectify", patchIconv, FEW_ENCODINGS],
];

/** @param {Uint8Array} original the bytes of a shared library @returns {Uint8Array} */
export function patched(original) {
  const file = new WasmFile(original);
  let bytes = original;
  for (const [, patch, otherwise] of PATCHES.filter(([name]) => file.exports(name))) {
    try {
      const copy = new WasmFile(bytes.slice());
      patch(copy);
      bytes = copy.toBytes();
    } catch (error) {
      report({ type: "note", text: `${otherwise} (${error})` });
    }
  }
  return bytes;
}
