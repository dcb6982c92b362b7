"""The standard library's `resource`, which Pyodide leaves out. The limits are the server's, so code cannot set them."""

import errno
import os
import time
from typing import NamedTuple

import pyodide_js
from _sandbox import host

error = OSError

RLIM_INFINITY = -1
RUSAGE_SELF, RUSAGE_CHILDREN, RUSAGE_THREAD = 0, -1, 1
# Linux's numbers.
RLIMIT_CPU, RLIMIT_FSIZE, RLIMIT_DATA, RLIMIT_STACK, RLIMIT_CORE, RLIMIT_RSS, RLIMIT_NPROC, RLIMIT_NOFILE = range(8)
RLIMIT_MEMLOCK, RLIMIT_AS, RLIMIT_OFILE = 8, 9, RLIMIT_NOFILE
RLIMIT_SIGPENDING, RLIMIT_MSGQUEUE, RLIMIT_NICE, RLIMIT_RTPRIO, RLIMIT_RTTIME = range(11, 16)


class struct_rusage(NamedTuple):
    """The result of `getrusage`. Only `ru_utime` and `ru_maxrss` are measured."""

    ru_utime: float = 0.0
    ru_stime: float = 0.0
    ru_maxrss: int = 0
    ru_ixrss: int = 0
    ru_idrss: int = 0
    ru_isrss: int = 0
    ru_minflt: int = 0
    ru_majflt: int = 0
    ru_nswap: int = 0
    ru_inblock: int = 0
    ru_oublock: int = 0
    ru_msgsnd: int = 0
    ru_msgrcv: int = 0
    ru_nsignals: int = 0
    ru_nvcsw: int = 0
    ru_nivcsw: int = 0


def getrusage(who: int, /) -> struct_rusage:
    """Returns the resources used. `ru_maxrss` is the size of Python's heap in KiB, and the heap never shrinks."""
    if who == RUSAGE_CHILDREN:
        return struct_rusage()
    if who not in (RUSAGE_SELF, RUSAGE_THREAD):
        raise ValueError("invalid who parameter")
    seconds = time.process_time() if who == RUSAGE_SELF else time.thread_time()
    return struct_rusage(ru_utime=seconds, ru_maxrss=pyodide_js._module.HEAPU8.length // 1024)


def getpagesize() -> int:
    return os.sysconf("SC_PAGESIZE")


def getrlimit(resource: int, /) -> tuple[int, int]:
    if resource not in range(RLIMIT_RTTIME + 1):
        raise ValueError("invalid resource specified")
    module = pyodide_js._module
    limits = {
        RLIMIT_AS: host.max_memory,
        RLIMIT_DATA: host.max_memory,
        RLIMIT_STACK: module._emscripten_stack_get_base() - module._emscripten_stack_get_end(),
        RLIMIT_NOFILE: module.FS.MAX_OPEN_FDS,
        RLIMIT_CORE: 0,
    }
    limit = int(limits.get(resource, RLIM_INFINITY))
    return limit, limit


def setrlimit(resource: int, limits: tuple[int, int], /) -> None:
    """Accepts only the current limits. Raises `ValueError` for a higher limit, and `OSError` for a lower one."""
    requested = tuple(limits)
    if len(requested) != 2:
        raise ValueError("expected a tuple of 2 integers")
    if requested == (current := getrlimit(resource)):
        return
    reason = f"the limit is {current[1]}, and only the server can change it (--max-memory, --timeout)"
    if current[1] != RLIM_INFINITY and any(limit == RLIM_INFINITY or limit > current[1] for limit in requested):
        raise ValueError(f"not allowed to raise maximum limit: {reason}")
    raise OSError(errno.EPERM, f"a lower limit would not be enforced: {reason}")


def prlimit(pid: int, resource: int, limits: tuple[int, int] | None = None, /) -> tuple[int, int]:
    if pid not in (0, os.getpid()):
        raise OSError(errno.ESRCH, os.strerror(errno.ESRCH))
    if limits is not None:
        setrlimit(resource, limits)
    return getrlimit(resource)
