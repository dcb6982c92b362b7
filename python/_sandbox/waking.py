"""What Python puts right when it comes back from an image (js/image/), which holds its memory but no thread's stack."""

import gc
import os
import sys
import threading
from typing import Any

from . import host, optimiser, threads
from .repairs import clocks, processes

_MOST_NAMED = 5
_LOST = "the thread that was doing this was lost when the session was restored"

# CPython keeps these with the main thread's stack.
_tracers: tuple[Any, Any] = (None, None)
# The variables that the last server gave.
_given: dict[str, str] = {}


def remember_tracers() -> None:
    """Call this at the end of each task, as an image may be saved then."""
    global _tracers
    _tracers = sys.gettrace(), sys.getprofile()


def wake(timezone: str | None, max_memory: int, environment: dict[str, str]) -> None:
    host.max_memory = max_memory
    clocks.enter_servers_zone(timezone)
    _enter_environment(environment)
    optimiser.enter_process()
    if threads.any_running():
        _bury_threads()
    sys.settrace(_tracers[0])
    sys.setprofile(_tracers[1])


def _enter_environment(given: dict[str, str]) -> None:
    """Changes only the variables that this server gives otherwise than the last, so that the code's own stay."""
    global _given
    before, _given = _given, given
    for name in before.keys() - given.keys():
        if os.environ.get(name) == before[name]:
            del os.environ[name]
    os.environ.update({name: value for name, value in given.items() if before.get(name) != value})
    if before.get("TZ") != given.get("TZ"):
        clocks.tzset()


def _bury_threads() -> None:
    """Ends every thread but the main one. Pools get new threads, so of theirs only work that had begun is lost."""
    abandoned = threads.abandon_all()
    for ident in processes.alarm.restart():
        abandoned.pop(ident, None)
    objects = gc.get_objects()
    # `notify` would wake one of these in place of a thread that exists.
    for condition in _of_type(objects, "threading", "Condition"):
        condition._waiters.clear()

    running = [future for future in _of_type(objects, "concurrent.futures._base", "Future") if future.running()]
    pool_threads = set(getattr(sys.modules.get("concurrent.futures.thread"), "_threads_queues", ()))
    for executor in _of_type(objects, "concurrent.futures.thread", "ThreadPoolExecutor"):
        _restaff(executor)
    for future in running:
        future.set_exception(RuntimeError(_LOST))
    lost_tasks = len(running)
    for pool in _of_type(objects, "multiprocessing.pool", "Pool"):
        if pool._state != "INIT":
            pool_threads.update(pool._pool, [pool._worker_handler, pool._task_handler, pool._result_handler])
            lost_tasks += _restart(pool)

    lost = [f"the thread {_name(thread)}" for thread in abandoned.values() if thread not in pool_threads]
    lost += [f"{lost_tasks} running task(s) of a pool"] if lost_tasks else []
    if lost:
        more = f" and {len(lost) - _MOST_NAMED} more" if len(lost) > _MOST_NAMED else ""
        host.note(f"Threads cannot be restored, so these have ended: {', '.join(lost[:_MOST_NAMED])}{more}.")


def _name(thread: threading.Thread | None) -> str:
    return repr(thread.name) if thread else "of _thread.start_new_thread"


def _of_type(objects: list[Any], module: str, name: str) -> list[Any]:
    kind = getattr(sys.modules.get(module), name, None)
    # `isinstance` would run the code of objects that pose as others.
    return [thing for thing in objects if issubclass(type(thing), kind)] if kind else []


def _restaff(executor: Any) -> None:
    # A thread may have been holding the old queue's lock.
    waiting = [item for item in executor._work_queue._queue if item is not None]
    executor._work_queue = type(executor._work_queue)()
    executor._idle_semaphore = threading.Semaphore(0)
    executor._threads.clear()
    for item in waiting:
        executor._work_queue.put(item)
        executor._adjust_thread_count()
    if executor._shutdown:
        executor._work_queue.put(None)


def _restart(pool: Any) -> int:
    """Fails the jobs of one of `multiprocessing`'s pools, and returns how many it had."""
    jobs = list(pool._cache.values()) if pool._state != "TERMINATE" else []
    for job in jobs:
        if hasattr(job, "_event"):
            job._success, job._value = False, RuntimeError(_LOST)
            job._event.set()
        else:
            job._set(job._index, (False, RuntimeError(_LOST)))
            job._set_length(job._index)
    if pool._state == "RUN":
        pool._terminate.cancel()
        start = sys.modules["multiprocessing.pool"].Pool.__init__
        start(pool, pool._processes, pool._initializer, pool._initargs, context=pool._ctx)
    return len(jobs)
