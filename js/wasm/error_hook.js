// Wraps a C function so that a Python handler gets the exceptions that it raises. python/_sandbox/repairs/error_hook.py
// calls this.

import { replayable } from "./function_table.js";
import { assemble, wrapInTable } from "./wrapper.js";

// WebAssembly's opcodes and immediates.
const [IF, END, RETURN, DROP, SELECT, NO_RESULT, MINUS_ONE] = [0x04, 0x0b, 0x0f, 0x1a, 0x1b, 0x40, 0x7f];
const [LOCAL_GET, LOCAL_SET, LOCAL_TEE, GLOBAL_GET] = [0x20, 0x21, 0x22, 0x23];
const [CONSTANT, IS_ZERO, EQUAL] = [0x41, 0x45, 0x46];

/** The numbers of parameters and results of what the hook calls in CPython. */
const PYTHON_API = {
  PyErr_Occurred: [0, 1],
  PyErr_ExceptionMatches: [1, 1],
  PyErr_GetRaisedException: [0, 1],
  PyErr_SetRaisedException: [1, 0],
  PyLong_FromUnsignedLong: [1, 1],
  PyObject_CallObject: [2, 1],
  PyTuple_New: [1, 1],
  PyTuple_SetItem: [3, 1],
  Py_DecRef: [1, 0],
};

/** @typedef {(arity: number, call: (name: string) => number[]) => number[]} HookBody gives a hook's instructions */

/**
 * The hook for a function that returns a status: the hook returns -1 whenever the function leaves an exception set.
 * @type {HookBody}
 */
function failOnErrorBody(arity, call) {
  const parameters = Array.from({ length: arity }, (_, index) => [LOCAL_GET, index]).flat();
  return [...parameters, ...call("original"), CONSTANT, MINUS_ONE, ...call("PyErr_Occurred"), IS_ZERO, SELECT, END];
}

/**
 * The hook for a function that returns an object: the hook passes the function's exception and arguments to the
 * handler.
 * @type {HookBody}
 */
function callHandlerBody(arity, call) {
  const parameters = Array.from({ length: arity }, (_, index) => index);
  const [result, error, tuple] = [arity, arity + 1, arity + 2];
  const [errorType, handler] = [0, 1];
  /** @param {number} index @param {number[]} value */
  const setItem = (index, value) => [LOCAL_GET, tuple, CONSTANT, index, ...value, ...call("PyTuple_SetItem"), DROP];
  return [
    [...parameters.flatMap((index) => [LOCAL_GET, index]), ...call("original"), LOCAL_SET, result],
    [...call("PyErr_Occurred"), IS_ZERO, IF, NO_RESULT, LOCAL_GET, result, RETURN, END],
    // A caller of an inner loop may not have looked for its exception, and then has a result too.
    [LOCAL_GET, result, ...call("Py_DecRef")],
    [GLOBAL_GET, errorType, ...call("PyErr_ExceptionMatches"), IS_ZERO, IF, NO_RESULT, CONSTANT, 0, RETURN, END],
    [...call("PyErr_GetRaisedException"), LOCAL_SET, error],
    [CONSTANT, arity + 1, ...call("PyTuple_New"), LOCAL_SET, tuple],
    setItem(0, [LOCAL_GET, error]),
    ...parameters.map((index) => setItem(index + 1, [LOCAL_GET, index, ...call("PyLong_FromUnsignedLong")])),
    [GLOBAL_GET, handler, LOCAL_GET, tuple, ...call("PyObject_CallObject"), LOCAL_TEE, result],
    [LOCAL_GET, tuple, ...call("Py_DecRef")],
    // The handler returns the exception to let it stand, with no frame added to its traceback.
    [
      LOCAL_GET, error, EQUAL, IF, NO_RESULT, LOCAL_GET, error, ...call("PyErr_SetRaisedException"), CONSTANT, 0,
      RETURN, END,
    ],
    [LOCAL_GET, result, END],
  ].flat();
}

/** Returns this file's members of Python's `host.js`. @param {import("../types.js").Module} module */
export function setUpErrorHooks(module) {
  /** The compiled hooks, by body and arity. @type {Record<string, object>} */
  const compiled = {};

  const python = Object.fromEntries(
    Object.keys(PYTHON_API).map((name) => [name, module.mainExports[/** @type {`Py${string}`} */ (name)]]),
  );

  /** @param {HookBody} body @param {number} pointer @param {number} arity */
  function install(body, pointer, arity, errorType = 0, handler = 0) {
    const wrapper = { arity, locals: 3, functions: PYTHON_API, constants: ["errorType", "handler"] };
    const assembled = (compiled[body.name + arity] ??= assemble({ ...wrapper, body: (call) => body(arity, call) }));
    wrapInTable(module.wasmTable, pointer, assembled, { ...python, errorType, handler });
  }

  /**
   * Has `handler` get the exceptions of the class `errorType` that the C function at `pointer` raises.
   * @param {number} pointer
   * @param {number} arity
   * @param {number} errorType the address of a Python class that is never freed
   * @param {number} handler the address of a Python function that is never freed
   */
  const hookErrors = (pointer, arity, errorType, handler) =>
    install(callHandlerBody, pointer, arity, errorType, handler);
  /**
   * Has the C function at `pointer` return -1 whenever it leaves an exception set.
   * @param {number} pointer
   * @param {number} arity
   */
  const failOnError = (pointer, arity) => install(failOnErrorBody, pointer, arity);

  return { hookErrors: replayable("hookErrors", hookErrors), failOnError: replayable("failOnError", failOnError) };
}
