// Lists the patches that rewrite shared libraries as they load, and applies them for libraries.js.

import { patchDefaultInteger } from "../numpy/default_integer_patch.js";
import { patchIconv } from "../libc/iconv.js";
import { patchNumpyBlas, patchOpenBlas } from "../numpy/kernels/blas_patch.js";
import { silenceLapack } from "../numpy/lapack_patch.js";
import { patchCore, patchLinearAlgebra } from "../numpy/float_flags_patch.js";
import { WasmFile } from "../wasm/binary_format.js";
import { report } from "../runtime/wire.js";

const NO_FLOAT_FLAGS_NOTE =
  "This build of numpy cannot report floating-point errors: it gives no warning of division by zero or overflow, " +
  "and NaN in place of LinAlgError. Use the version that `import numpy` installs.";
const NARROW_INTEGERS_NOTE =
  "This build of numpy has 32-bit default integers, which overflow silently. " +
  "Use the version that `import numpy` installs.";
const SLOW_BLAS_NOTE = "This build of BLAS is not one that is known, so linear algebra is several times slower.";
const DEBUG_LINES_NOTE = "This build of LAPACK is not one that is known, so it may print debugging lines.";
const FEW_ENCODINGS_NOTE =
  "This build of lxml is not one that is known, so only Unicode and Latin-1 are safe to read and write.";

/**
 * Each row has an export that identifies a library, a patch for it, and the note that the user gets if the patch fails.
 * @type {[string, (file: WasmFile) => void, string][]}
 */
const PATCHES = [
  ["PyInit__multiarray_umath", patchCore, NO_FLOAT_FLAGS_NOTE],
  ["PyInit__multiarray_umath", patchDefaultInteger, NARROW_INTEGERS_NOTE],
  ["PyInit__umath_linalg", patchLinearAlgebra, NO_FLOAT_FLAGS_NOTE],
  ["PyInit__umath_linalg", patchNumpyBlas, SLOW_BLAS_NOTE],
  ["openblas_get_config", patchOpenBlas, SLOW_BLAS_NOTE],
  ["openblas_get_config", silenceLapack, DEBUG_LINES_NOTE],
  ["PyInit_etree", patchIconv, FEW_ENCODINGS_NOTE],
  ["PyInit_objectify", patchIconv, FEW_ENCODINGS_NOTE],
];

/**
 * Returns the library with its patches applied. A patch that fails is left out whole.
 * @param {Uint8Array} original the bytes of a shared library
 * @returns {Uint8Array}
 */
export function applyPatches(original) {
  const file = new WasmFile(original);
  let bytes = original;
  for (const [, patch, failureNote] of PATCHES.filter(([name]) => file.exports(name))) {
    try {
      const copy = new WasmFile(bytes.slice());
      patch(copy);
      bytes = copy.toBytes();
    } catch (error) {
      report({ type: "note", text: `${failureNote} (${error})` });
    }
  }
  return bytes;
}
