"""`multiprocessing` on threads. Arguments are copied as if sent to a process; globals are shared."""

import ctypes
import functools
import importlib
import pickle
import queue
import sys
import threading
import types
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from .. import tracebacks


def _copy[T](value: T) -> T:
    """Locks, queues and managed objects cannot be pickled, and so stay shared."""
    try:
        copy: T = pickle.loads(pickle.dumps(value))
    except Exception:
        return value
    return copy


def _call_with_copies(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return function(*map(_copy, args), **{name: _copy(value) for name, value in kwargs.items()})


class _Shared:
    def __reduce_ex__(self, _protocol: object) -> str:
        raise TypeError("a shared object is not copied")


class _List(_Shared, list[Any]): ...


class _Dict(_Shared, dict[Any, Any]): ...


class _Namespace(_Shared, types.SimpleNamespace): ...


class _Queue(queue.Queue[Any]):
    def put(self, item: Any, block: bool = True, timeout: float | None = None) -> None:
        super().put(_copy(item), block, timeout)

    def close(self) -> None:
        """There is no pipe to close and no thread to join."""

    join_thread = cancel_join_thread = close


class _Process(threading.Thread):
    exitcode: int | None = None

    def __init__(
        self,
        group: None = None,
        target: Any = None,
        name: Any = None,
        args: Any = (),
        kwargs: Any = None,
        *,
        daemon: Any = None,
    ) -> None:
        super().__init__(
            group, target and functools.partial(_call_with_copies, target), name, args, kwargs, daemon=daemon
        )

    @property
    def pid(self) -> int | None:
        return self.ident

    def start(self) -> None:
        run = self.run

        def run_to_exit() -> None:
            try:
                run()
                self.exitcode = 0
            except SystemExit as request:
                self.exitcode = request.code if isinstance(request.code, int) else int(request.code is not None)
            except BaseException as error:
                self.exitcode = 1
                print(f"Process {self.name}:\n{tracebacks.render(error)}", end="", file=sys.stderr)

        vars(self)["run"] = run_to_exit
        super().start()

    def terminate(self) -> None:
        if self.is_alive():
            raise OSError("a Process is a thread here and cannot be killed; make it watch an Event instead")

    kill = close = terminate


def _synchronized(value: Any) -> Any:
    """A ctypes value with the lock that `multiprocessing.Value` has."""
    lock = threading.RLock()
    members = {"get_lock": lambda _: lock, "__enter__": lambda _: lock.acquire(), "__exit__": lambda *_: lock.release()}
    return type(type(value).__name__, (_Shared, type(value)), members).from_buffer(value)


def _ctype(kind: Any) -> Any:
    names = dict(
        zip(
            "cubBhHiIlLqQfd",
            ["char", "wchar", "byte", "ubyte", "short", "ushort", "int", "uint", "int64", "uint64", "int64", "uint64", "float", "double"],
            strict=True,
        )
    )
    return getattr(ctypes, f"c_{names[kind]}") if isinstance(kind, str) else kind


def _value(kind: Any, *args: Any, lock: object = True) -> Any:
    return _synchronized(_ctype(kind)(*args))


def _array(kind: Any, content: Any, *, lock: object = True) -> Any:
    items = [0] * content if isinstance(content, int) else list(content)
    return _synchronized((_ctype(kind) * len(items))(*items))


class _Connection:
    def __init__(self, incoming: _Queue, outgoing: _Queue) -> None:
        self._incoming, self.send, self.recv = incoming, outgoing.put, incoming.get

    def poll(self, timeout: float | None = 0.0) -> bool:
        with self._incoming.not_empty:
            return self._incoming.not_empty.wait_for(lambda: bool(self._incoming.queue), timeout)

    def close(self) -> None:
        """Both ends are in one process, where code that closes its copy of the other end must not end it."""


def _pipe(duplex: bool = True) -> tuple[_Connection, _Connection]:
    one, other = _Queue(), _Queue()
    return _Connection(one, other), _Connection(other, one)


def _pool(
    processes: int | None = None, initializer: Any = None, initargs: Any = (), maxtasksperchild: object = None
) -> Any:
    from multiprocessing.pool import ThreadPool

    pool: Any = ThreadPool(processes, initializer, initargs)
    # A task is its job, its index, a function, and that function's arguments.
    pool._taskqueue.put = _copying(pool._taskqueue.put)
    return pool


def _copying(put: Callable[[Any], None]) -> Callable[[Any], None]:
    def put_copies(batch: Any) -> None:
        put(batch and (((*task[:3], tuple(map(_copy, task[3])), task[4]) for task in batch[0]), batch[1]))

    return put_copies


class _Manager(types.SimpleNamespace):
    def __init__(self) -> None:
        super().__init__(list=_List, dict=_Dict, Namespace=_Namespace, **_FACTORIES)

    def __enter__(self) -> _Manager:
        return self

    def shutdown(self, *_: object) -> None:
        """There is no server process to stop."""

    __exit__ = start = shutdown


_FACTORIES: dict[str, Any] = {
    **{
        name: getattr(threading, name)
        for name in ["Barrier", "BoundedSemaphore", "Condition", "Event", "Lock", "RLock", "Semaphore"]
    },
    **dict.fromkeys(["Queue", "JoinableQueue", "SimpleQueue"], _Queue),
    "Value": _value, "Array": _array, "Pipe": _pipe, "Pool": _pool, "Manager": _Manager, "Process": _Process,
}


def adapt_multiprocessing(multiprocessing: Any) -> None:
    vars(multiprocessing).update(_FACTORIES)
    # A pool would wait on the pipe beneath its queue.
    pool: Any = importlib.import_module("multiprocessing.pool")
    pool.ThreadPool._get_sentinels = lambda _: []
    pool.ThreadPool._wait_for_updates = staticmethod(lambda _sentinels, notifier: notifier.get())
    contexts = multiprocessing.context
    for context in (contexts.BaseContext, *contexts.BaseContext.__subclasses__()):
        for name, factory in _FACTORIES.items():
            setattr(context, name, staticmethod(factory))


class ProcessPoolExecutor(ThreadPoolExecutor):
    def __init__(
        self,
        max_workers: int | None = None,
        mp_context: object = None,
        initializer: Any = None,
        initargs: Any = (),
        **_: object,
    ) -> None:
        super().__init__(max_workers, initializer=initializer, initargs=initargs)

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return super().submit(_call_with_copies, fn, *args, **kwargs)


def adapt_executor(module: Any) -> None:
    module.ProcessPoolExecutor = ProcessPoolExecutor
