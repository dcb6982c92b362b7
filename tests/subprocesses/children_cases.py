"""Cases that start Python as a program. test_children.py compares their outcomes natively and in the sandbox."""

import asyncio
import errno
import os
import select
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT, Popen

PY = sys.executable
CASES = {}
ECHO = "import sys\nfor line in sys.stdin: print(line.upper(), end='', flush=True)"
READY = "import signal, sys, time\n{}\nprint('ready', flush=True)\ntime.sleep(60)"


def case(function):
    CASES[function.__name__] = function


def run(*arguments, **options):
    done = subprocess.run([PY, *arguments], **{"capture_output": True, "text": True, **options})
    return done.returncode, done.stdout, done.stderr


def failure(work):
    try:
        return work()
    except Exception as error:
        return (
            type(error).__name__,
            errno.errorcode.get(getattr(error, "errno", 0)),
            str(getattr(error, "filename", None)),
        )


def signalled(setup, number):
    with Popen([PY, "-c", READY.format(setup)], stdout=PIPE, stderr=DEVNULL, text=True) as child:
        child.stdout.readline()
        child.send_signal(number)
        return child.stdout.read(), child.wait()


@case
def arguments():
    Path("a b.py").write_text(
        "import sys, os; print(sys.argv, __name__, sys.path[0] == os.getcwd() == os.path.dirname(__file__))"
    )
    return (
        run("-c", "import sys; print(sys.argv, sys.path[0], __name__)", "", "é x", "-c"),
        run("a b.py", "--x"),
        run("-", "y", input="import sys; print(sys.argv)"),
    )


@case
def modules():
    Path("pack").mkdir()
    Path("pack/__main__.py").write_text("import sys; print(__name__, repr(__package__), sys.argv[1:])")
    return (
        run("-m", "pack", "x"),
        run("pack"),
        run("-mjson.tool", input='{"a":1}'),
        run("-m", "nope")[0],
        run("nope.py")[0],
    )


@case
def options():
    Path("lib").mkdir()
    Path("lib/m.py").write_text("assert False")
    warn = "import warnings; warnings.warn('w')"
    with_path = {"env": os.environ | {"PYTHONPATH": "lib"}}
    statuses = [
        run(*words, **with_path)[0]
        for words in (
            ["-c", "import m"],
            ["-Oc", "import m"],
            ["-IOc", "import m"],
            ["-Werror", "-c", warn],
            ["-c", warn],
            ["-Z"],
            ["-c"],
        )
    ]
    return (
        statuses,
        run("-V")[1].startswith("Python 3."),
        run("-c", "print('é')", text=False, env={"PYTHONIOENCODING": "latin-1"})[1].hex(),
    )


@case
def statuses():
    codes = [
        "pass",
        "raise SystemExit(3)",
        "exit(256 + 7)",
        "import sys; sys.exit('why')",
        "import os; print(1); os._exit(4)",
        "import os; os.abort()",
    ]
    codes += ["import os; os.kill(os.getpid(), 9)", "import os; os.kill(os.getpid(), 15)"]
    return [run("-c", code, env={}) for code in codes], [
        (status, err.splitlines()[-1])
        for status, _, err in (run("-c", code) for code in ["1 / 0", "def", "raise KeyboardInterrupt"])
    ]


@case
def the_end():
    code = (
        "import atexit, threading, time\natexit.register(print, 'atexit'); "
        "threading.Thread(target=lambda: (time.sleep(0.1), print('thread'))).start()\nimport os; "
        "os.f = open('left', 'w'); os.f.write('open')"
    )
    return run("-c", code), Path("left").read_text()


@case
def it_is_clean():
    sys.modules["mine"] = os
    return run(
        "-c",
        (
            "import asyncio, os, sys; print('mine' in sys.modules, 'CASES' in dir(), "
            f"os.getppid() == {os.getpid()} != os.getpid(), asyncio._get_running_loop(), sys.stdout.isatty())"
        ),
    )


@case
def environment_and_folder():
    os.environ["MINE"] = "é"
    os.mkdir("inner")
    show = "import os; print(os.environ.get('MINE'), os.environ.get('B'), os.path.basename(os.getcwd()) == 'inner')"
    return run("-c", show), run("-c", show, env={"B": "2"}, cwd=Path("inner")), failure(lambda: run("-V", cwd="nope"))


@case
def files_are_live_both_ways():
    Path("in").write_bytes(bytes(range(256)) * 10_000)
    code = """import os, shutil, sqlite3, tempfile
shutil.copy('in', 'copy'); os.makedirs('x/y'); os.rename('copy', 'x/y/z'); os.remove('in'); os.symlink('y/z', 'x/link')
os.chmod('x/y/z', 0o640); os.utime('x/y/z', (1, 2)); open('log', 'a').write('1'); open('log', 'a').write('2')
db = sqlite3.connect('db'); db.execute('create table t (a)'); db.commit()
with tempfile.TemporaryFile() as f: f.write(b'abc'); f.seek(1); print(f.read())
print(sorted((e.name, e.is_dir(), e.is_symlink()) for e in os.scandir('x')), os.path.getsize('x/link'))"""
    shown, status = run("-c", code), os.stat("x/y/z")
    return (
        shown,
        sorted(os.listdir()),
        oct(status.st_mode),
        status.st_mtime,
        sum(Path("x/link").read_bytes()),
        Path("log").read_text(),
    )


@case
def conversation():
    with Popen([PY, "-c", ECHO], stdin=PIPE, stdout=PIPE, text=True, bufsize=1) as child:
        answers = [(child.stdin.write(f"{word}\n"), child.stdout.readline(), child.poll()) for word in "abc"]
        is_quiet = select.select([child.stdout], [], [], 0.05)[0] == []
        child.stdin.write("d\n")
        return answers, is_quiet, os.read(child.stdout.fileno(), 9).decode(), child.communicate("e"), child.returncode


@case
def large_pipes():
    code = (
        "import sys\nwhile data := sys.stdin.buffer.read(70_000): sys.stdout.buffer.write(data); "
        "sys.stderr.buffer.write(data)"
    )
    return run("-c", code, input=(data := os.urandom(1000) * 9000), text=False) == (0, data, data)


@case
def streams():
    both = "import sys; print('out', flush=True); print('err', file=sys.stderr)"
    with open("file", "w") as file:
        file.write("first\n")
        file.flush()
        subprocess.run([PY, "-c", both], stdout=file, stderr=STDOUT)
    with open("file") as file, Popen([PY, "-c", ECHO], stdin=file, stdout=PIPE) as first:
        chained = run("-c", "import sys; print(sys.stdin.read().split())", stdin=first.stdout)
    reader, writer = os.pipe()
    subprocess.run([PY, "-c", f"import os; os.write({writer}, b'passed')"], pass_fds=[writer])
    os.close(writer)
    with open(reader) as passed:
        return chained, passed.read(), run("-c", "input()", stdin=DEVNULL)[2].splitlines()[-1]


@case
def broken_pipes():
    with Popen([PY, "-c", "while True: print('y' * 999)"], stdout=PIPE, stderr=PIPE, text=True) as talker:
        talker.stdout.readline()
        talker.stdout.close()
        complaint = "BrokenPipeError" in talker.stderr.read()
    with Popen([PY, "-c", ""], stdin=PIPE, bufsize=0) as deaf:
        deaf.wait()
        return complaint, failure(lambda: deaf.stdin.write(b"x"))[0]


@case
def timeouts():
    try:
        run("-c", "print('so far', flush=True)\nsum(range(10**12))", timeout=3)
    except subprocess.TimeoutExpired as error:
        return error.stdout.decode()


@case
def signals():
    # A shell's background job ignores SIGINT, and its children would inherit that.
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    handler = "signal.signal(signal.SIGTERM, lambda number, _: (print('got', number), sys.exit(5)))"
    return [signalled("", number) for number in (signal.SIGKILL, signal.SIGTERM, signal.SIGINT)], signalled(
        handler, signal.SIGTERM
    )


@case
def threads_go_on_meanwhile():
    code = "import sys, threading; threading.Timer(0.1, print, ['timer'], {'flush': True}).start(); print(input())"
    with Popen([PY, "-c", code], stdin=PIPE, stdout=PIPE, text=True) as child:
        lines = []
        (reader := threading.Thread(target=lambda: lines.extend(iter(child.stdout.readline, "")))).start()
        while not lines:
            time.sleep(0.01)
        child.stdin.write("typed\n")
        child.stdin.flush()
        reader.join()
    with Popen([PY, "-c", "open('flag', 'w')"]):
        while not os.path.exists("flag"):
            pass
    return lines


@case
def grandchildren():
    inner = f"{ECHO}\nexit(int(open('a').read()) + 1)"
    code = (
        f"import subprocess, sys; open('a', 'w').write('1'); exit(subprocess.call([sys.executable, '-c', {inner!r}]))"
    )
    return run("-c", code, input="through\n")


@case
def with_asyncio():
    async def talk(word):
        child = await asyncio.create_subprocess_exec(PY, "-c", ECHO, stdin=PIPE, stdout=PIPE)
        child.stdin.write(word + b"\n")
        first = await child.stdout.readline()
        return first.decode(), len((await child.communicate(b"x\n" * 20_000))[0]), child.returncode

    async def main():
        looping = await asyncio.create_subprocess_exec(PY, "-c", "while True: pass")
        looping.kill()
        in_shell = await asyncio.create_subprocess_shell(f"{PY} -c 'exit(4)'")
        return await asyncio.gather(talk(b"a"), talk(b"b"), looping.wait(), in_shell.wait())

    return asyncio.run(main())


@case
def scripts_and_missing_programs():
    for name, mode in ("ok", 0o755), ("plain", 0o644):
        Path(name).write_text(f"#!{PY}\nimport sys; print(sys.argv)")
        os.chmod(name, mode)
    starts = [["./ok", "x"], ["./plain"], ["no-such-program"], ["./nope"], [PY, "\0"], f"{PY} -V"]
    return [
        failure(lambda words=words: subprocess.check_output(words, text=True))[:2] for words in starts
    ], subprocess.getoutput("./ok 'a b'")


@case
def through_a_shell():
    return (
        os.system(f"{PY} -c 'exit(3)'"),
        os.popen(f"echo a b | {PY} -c 'print(input().split())'").read(),
        subprocess.getstatusoutput("false || echo $?"),
    )


def outcomes(names=CASES):
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            yield name, failure(CASES[name])
            os.chdir("/")
