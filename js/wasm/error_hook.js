// Lets Python handle the exceptions of a C function (python/_sandbox/repairs/error_hook.py).

import { journalled } from "./function_table.js";
import { assemble, wrapInTable } from "./wrapper.js";

const [IF, END, RETURN, DROP, SELECT, NO_RESULT, MINUS_ONE] = [0x04, 0x0b, 0x0f, 0x1a, 0x1b, 0x40, 0x7f];
const [LOCAL_GET, LOCAL_SET, LOCAL_TEE, GLOBAL_GET, CONSTANT, IS_ZERO, EQUAL] = [0x20, 0x21, 0x22, 0x23, 0x41, 0x45, 0x46];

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

/** @typedef {(arity: number, call: (name: string) => number[]) => number[]} Body gives a hook's instructions */

/** For a function that returns a status: it returns -1 whenever it leaves an exception. @type {Body} */
function failingBody(arity, call) {
  const parameters = Array.from({ length: arity }, (_, place) => [LOCAL_GET, place]).flat();
  return [...parameters, ...call("original"), CONSTANT, MINUS_ONE, ...call("PyErr_Occurred"), IS_ZERO, SELECT, END];
}

/** For a function that returns an object: it gives its exception to the handler. @type {Body} */
function handlingBody(arity, call) {
  const parameters = Array.from({ length: arity }, (_, place) => place);
  const [result, error, tuple] = [arity, arity + 1, arity + 2];
  const [errorType, handler] = [0, 1];
  /** @param {number} place @param {number[]} value */
  const setItem = (place, value) => [LOCAL_GET, tuple, CONSTANT, place, ...value, ...call("PyTuple_SetItem"), DROP];
  return [
    [...parameters.flatMap((place) => [LOCAL_GET, place]), ...call("original"), LOCAL_SET, result],
    [...call("PyErr_Occurred"), IS_ZERO, IF, NO_RESULT, LOCAL_GET, result, RETURN, END],
    // A caller of an inner loop may not have looked for its exception, and then has a result too.
    [LOCAL_GET, result, ...call("Py_DecRef")],
    [GLOBAL_GET, errorType, ...call("PyErr_ExceptionMatches"), IS_ZERO, IF, NO_RESULT, CONSTANT, 0, RETURN, END],
    [...call("PyErr_GetRaisedException"), LOCAL_SET, error],
    [CONSTANT, arity + 1, ...call("PyTuple_New"), LOCAL_SET, tuple],
    setItem(0, [LOCAL_GET, error]),
    ...parameters.map((place) => setItem(place + 1, [LOCAL_GET, place, ...call("PyLong_FromUnsignedLong")])),
    [GLOBAL_GET, handler, LOCAL_GET, tuple, ...call("PyObject_CallObject"), LOCAL_TEE, result],
    [LOCAL_GET, tuple, ...call("Py_DecRef")],
    // The handler returns the exception to let it stand, with no frame added to its traceback.
    [LOCAL_GET, error, EQUAL, IF, NO_RESULT, LOCAL_GET, error, ...call("PyErr_SetRaisedException"), CONSTANT, 0, RETURN, END],
    [LOCAL_GET, result, END],
  ].flat();
}

/** @param {import("../types.js").Module} module */
export function serveErrorHooks(module) {
  /** By body and arity. @type {Record<string, object>} */
  const compiled = {};

  const python = Object.fromEntries(Object.keys(PYTHON_API).map((name) => [name, module.mainExports[/** @type {`Py${string}`} */ (name)]]));

  /** @param {Body} body @param {number} pointer @param {number} arity */
  function install(body, pointer, arity, errorType = 0, handler = 0) {
    const wrapper = { arity, locals: 3, functions: PYTHON_API, constants: ["errorType", "handler"] };
    const assembled = (compiled[body.name + arity] ??= assemble({ ...wrapper, body: (call) => body(arity, call) }));
    wrapInTable(module.wasmTable, pointer, assembled, { ...python, errorType, handler });
  }

  /**
   * @param {number} pointer @param {number} arity
   * @param {number} errorType @param {number} handler the addresses of Python objects that are never freed
   */
  const hookErrors = (pointer, arity, errorType, handler) => install(handlingBody, pointer, arity, errorType, handler);
  /** @param {number} pointer @param {number} arity */
  const failOnError = (pointer, arity) => install(failingBody, pointer, arity);

  return { hookErrors: journalled("hookErrors", hookErrors), failOnError: journalled("failOnError", failOnError) };
}
