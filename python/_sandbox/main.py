"""The main fiber: takes tasks from the server, one after another, until the process ends or is given another Python."""

import contextlib
import functools
import importlib
import json
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from . import (
    broker,
    browser,
    cell,
    dialects,
    event_loop,
    exiting,
    fibers,
    files,
    hooks,
    host,
    importing,
    inner,
    network,
    notebook,
    open_files,
    optimiser,
    packages,
    programs,
    repairs,
    seeding,
    sharing,
    streams,
    threads,
    tracebacks,
    waking,
    warmup,
)

Ending = dict[str, object]

# In the first image, because most sessions would import them.
_COMMON_MODULES = [
    "csv",
    "datetime",
    "decimal",
    "hashlib",
    "pickle",
    "random",
    "string",
    "tempfile",
    "unicodedata",
    "uuid",
]

thread_entry = threads.entry
_reseed_once = functools.cache(seeding.reseed_template)


def prepare(js: Any) -> None:
    """Makes a new Python into the one that the first image holds."""
    threads.install()
    event_loop.install()
    tracebacks.install()
    hooks.install()
    importing.install()
    packages.install()
    notebook.install()
    repairs.install()
    seeding.install()
    network.install()
    programs.install()
    inner.install()
    browser.install()
    streams.reopen(even_if_open=True)
    fibers.install_handlers()
    sys.argv[:] = [""]
    for name in _COMMON_MODULES:
        importlib.import_module(name)
    # Each look-up on a JavaScript object would make a new proxy.
    host.js = SimpleNamespace({name: getattr(js, name) for name in js.object_keys()})
    repairs.clocks.tzset()
    cell.namespace.pop("_pyodide_core", None)
    sharing.immortalise()
    sharing.freeze()


def serve(timezone: str | None, max_memory: int, environment: str) -> None:
    """Runs from each restore on. The restore counts as the first task."""
    host.js.setMainThread(fibers.MAIN)
    event_loop.enter()
    waking.wake(timezone, max_memory, json.loads(environment))
    ending: Ending = {"kind": "returned"}
    while True:
        busy = threads.any_running() or event_loop.session.has_work()
        waking.remember_tracers()
        # The usual ending is left to JavaScript's default, which spares most calls `json.dumps`.
        host.js.endTask(busy, None if ending["kind"] == "returned" else json.dumps(ending))
        host.js.returnFreeMemory()
        optimiser.between_tasks()
        fibers.park()
        ending = _perform(*_next_task())


def _next_task() -> tuple[dict[str, Any], bytes]:
    while (header := host.js.startTask()) is None:
        if _attempt(event_loop.idle)["kind"] == "interrupted":
            host.note("A task left running by an earlier call was interrupted.")
    return json.loads(header), host.js.taskInput().to_bytes()


def _perform(task: dict[str, Any], blob: bytes) -> Ending:
    if task["task"] in ("compile", "warm"):
        optimiser.start()
    match task["task"]:
        case "cell" | "fresh_cell" | "rich_cell" | "script":
            return _run_code(task, blob)
        case "pause":
            open_files.flush_mounted()
        case "forked":
            exiting.leave_cleanup_to_original()
            return _attempt(seeding.reseed_fork)
        case "exit":
            return _attempt(exiting.finalise)
        case "rehearsal":
            _attempt(cell.rehearse)
            files.note_written()
        case "read_file":
            return _attempt(lambda: files.read(task["path"], task["offset"], task["limit"]))
        case "write_file":
            return _attempt(lambda: files.write(task["path"], blob, task["append"], task["replaces"]))
        case "receive_file":
            return _attempt(lambda: files.receive(task["path"], task["size"]))
        case "send_file":
            return _attempt(lambda: files.send(task["path"]))
        case "program":
            programs.child.run(json.loads(blob))
        case "variables":
            return _attempt(lambda: importlib.import_module("_sandbox.notebook.inventory").report())
        case "pdf_page":
            return _attempt(lambda: files.show_pdf_page(task["page"]))
        case "keep_output":
            return _attempt(lambda: files.keep_output(blob))
        case "compile":
            return _attempt(lambda: packages.bytecode.compile_for_cache(blob, task["filename"]))
        case "warm":
            return _attempt(lambda: warmup.warm(task["modules"]))
        case "resolve":
            return _attempt(lambda: _resolve(task))
    return {"kind": "returned"}


def _run_code(task: dict[str, Any], source: bytes) -> Ending:
    def run() -> None:
        notebook.autoreload.before_cell()
        if task["task"] == "script":
            cell.run_script(source, task["filename"], task["argv"])
        elif task["task"] in dialects.TASKS:
            dialects.TASKS[task["task"]](source)
        else:
            packages.installer.install_requirements(task["packages"])
            cell.run_cell(source)

    _reseed_once()
    optimiser.before_code()
    streams.reopen()
    ending = _attempt(run)
    if ending["kind"] not in ("interrupted", "out_of_memory"):
        if task["task"] == "script":
            _attempt(cell.end_script)
        drawing = _attempt(notebook.plots.end_cell)
        ending = drawing if ending["kind"] == "returned" else ending
    streams.flush()
    open_files.flush_mounted()
    notebook.autoreload.note_stale()
    files.note_written()
    return ending


def _resolve(task: dict[str, Any]) -> None:
    packages.installer.install_providers(["micropip"])
    packages.installer.place([broker.request({"resolver": "resolvelib"})[0]])
    from .packages import resolver

    resolver.resolve(task["wanted"], task["index_url"])


def _attempt(work: Callable[[], object]) -> Ending:
    """Runs the user's code, and reports how it failed if it did."""
    try:
        try:
            fibers.interruptible = True
            work()
        finally:
            fibers.interruptible = False
    except SystemExit as request:
        if request.code is None or isinstance(request.code, int):
            return {"kind": "exited", "status": (request.code or 0) & 0xFF}
        host.output("stderr", f"{request.code}\n")
        return {"kind": "exited", "status": 1}
    except BaseException as error:
        return _report_failure(error)
    return {"kind": "returned"}


def _report_failure(error: BaseException) -> Ending:
    name = type(error).__name__
    text, message = f"{name} (its details could not be shown)\n", ""
    with contextlib.suppress(BaseException):
        text = tracebacks.render(error)
        message = str(error)
    host.output("traceback", text)
    tracebacks.last = text
    with contextlib.suppress(BaseException):
        packages.autoload.advise(error)
        repairs.limits.advise(error)
    if isinstance(error, KeyboardInterrupt):
        return {"kind": "interrupted"}
    # Some libraries have an error of their own for a failed allocation, such as pandas' ParserError.
    has_no_room = "memory" in message.lower() and host.js.wasRefusedMemory()
    if isinstance(error, MemoryError) or has_no_room or message.endswith("Array buffer allocation failed"):
        return {"kind": "out_of_memory"}
    return {"kind": "raised", "name": host.clip(name), "message": host.clip(message)}
