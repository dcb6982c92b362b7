"""numpy warns, raises and stays quiet where it does on a desktop."""

import pytest
from harness import Server
from harness.native import differences, in_sandbox

PRELUDE = """
import itertools, operator, warnings
import numpy as np

def errors_of(function, *operands):
    kinds = set()
    with np.errstate(all="call", under="ignore", call=lambda kind, _: kinds.add(kind)), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            function(*operands)
        except Exception as error:
            return "TypeError" if isinstance(error, TypeError) else type(error).__name__
    return sorted(kinds)

UFUNCS = {each for each in vars(np).values() if isinstance(each, np.ufunc) and not each.signature}
"""

EDGES = """
def edges(dtype):
    if dtype.kind == "f":
        return [0, 1, -1, 2.5, -2.5, 1000, -1000, np.finfo(dtype).max, np.inf, -np.inf]
    if dtype.kind == "m":
        return [0, 5, "NaT"]
    return [0, 1, 7, np.iinfo(dtype).max, *([-1, np.iinfo(dtype).min] if dtype.kind == "i" else [])]

DIVISIONS = [np.floor_divide, np.remainder, np.fmod, np.divmod, np.divide]
OPERATORS = [operator.add, operator.mul, operator.truediv, operator.floordiv, operator.mod, operator.pow]
result = {}
for dtype in map(np.dtype, "f8 f4 i1 i2 i4 i8 u1 u2 u4 u8 m8[s]".split()):
    arrays = [np.array([value] * 3, dtype) for value in edges(dtype)]
    # `nextafter` does not report its step from the largest float to infinity.
    for ufunc in UFUNCS - {np.nextafter} if dtype.kind == "f" else DIVISIONS:
        for operands in itertools.product(arrays, repeat=ufunc.nin):
            name = f"{ufunc.__name__} {dtype} {[str(each[0]) for each in operands]}"
            # timedelta's `divmod` has one place for both faults, and says "divide by zero" of NaT too.
            # Some processors' `power` says it of 0 ** -inf, and "overflow" of the largest float ** inf; others do not.
            varies = ufunc is np.power and ("-inf" in name or name.endswith(("e+38', 'inf']", "e+308', 'inf']")))
            if not (ufunc is np.divmod and "NaT" in name) and not varies:
                result[name] = errors_of(ufunc, *operands)
                result[f"{name} by a scalar"] = errors_of(ufunc, *operands[:-1], operands[-1][0])
                result[f"{name} at"] = errors_of(ufunc.at, operands[0].copy(), [0], *[each[0] for each in operands[1:]])
    for function, left, right in itertools.product(OPERATORS, arrays, arrays):
        result[f"scalar {function.__name__} {dtype} {left[0]} {right[0]}"] = errors_of(function, left[0], right[0])
    if dtype.kind == "f":
        for array in [*arrays, np.full(3, np.nan, dtype)]:
            for name in "sum prod mean std max argmax cumsum sort median nanmean round unique".split():
                result[f"{name} {dtype} {array[0]}"] = errors_of(getattr(np, name), array)
            result[f"matmul {dtype} {array[0]}"] = errors_of(np.matmul, array, array)
            for target in ("f4", "f2", "i4", "i8", "u8"):
                result[f"cast {dtype} {array[0]} {target}"] = errors_of(lambda: array.astype(target))
"""

# Long enough for V8 to optimise each loop while it runs.
ORDINARY = """
rng, result = np.random.default_rng(0), {}
for dtype, scale in itertools.product(("f8", "f4"), (1e-3, 1, 5)):
    x, y = ((0.01 + rng.random(100_000)) * scale for _ in range(2))
    for ufunc, sign in itertools.product(UFUNCS, (1, -1)):
        operands = [(sign * x).astype(dtype), y.astype(dtype)][: ufunc.nin]
        result[f"{ufunc.__name__} {dtype} {sign * scale}"] = errors_of(ufunc, *operands)
"""

# WebAssembly's compiler lets some functions compute a value that they then throw away.
NO_FALSE_ALARM = """
reals = [0, 1, -1, 2, -2, 0.5, 1e-5, 19.7, -40, 80, 1e5]
result = {}
for ufunc, dtype in itertools.product(UFUNCS, ("f8", "f4", "c16", "c8")):
    values = [complex(a, b) for a in reals[:5] for b in reals[:5]] if dtype[0] == "c" else reals
    for numbers in itertools.product(values, repeat=ufunc.nin):
        operands = [np.full(2, numbers[0], dtype), *numbers[1:]]
        if (errors := errors_of(ufunc, *operands)) and errors != "TypeError":
            with np.errstate(all="ignore"):
                if np.isfinite(ufunc(*operands)).all():
                    result[f"{ufunc.__name__} {dtype} {numbers}"] = errors
"""

LINEAR_ALGEBRA = """
from numpy import linalg
matrices = {
    "regular": [[2, 1], [1, 3]], "singular": [[1, 2], [2, 4]], "zero": [[0, 0], [0, 0]], "indefinite": [[1, 2], [2, 1]],
    "stacked": [[[1, 2], [2, 4]], [[2, 1], [1, 3]]], "infinite": [[np.inf, 1], [1, 1]],
}
functions = {name: getattr(linalg, name) for name in "inv cholesky det slogdet eig eigvals qr cond".split()}
functions |= {"solve": lambda a: linalg.solve(a, np.ones(2)), "power": lambda a: linalg.matrix_power(a, -1)}
functions |= {"tensorinv": lambda a: linalg.tensorinv(a, 1), "matrix": lambda a: np.matrix(a).I}
result = {
    f"{name} {kind} {dtype}": errors_of(function, np.array(matrix, dtype))
    for name, function in functions.items() for kind, matrix in matrices.items() for dtype in ("f8", "f4", "c16")
    if kind != "infinite" or name.startswith("eig")
}
for name in ("svd", "pinv", "matrix_rank", "cond"):
    result[name] = errors_of(getattr(linalg, name), np.array([[np.nan, 1], [1, 1]]))
for bad in (np.nan, np.inf):
    result[f"lstsq {bad}"] = errors_of(linalg.lstsq, np.array([[bad, 1], [1, 1]]), np.ones(2))
    result[f"lstsq for {bad}"] = errors_of(linalg.lstsq, np.eye(2), np.array([bad, 1]))
    result[f"polyfit {bad}"] = errors_of(np.polyfit, [1, bad, 3], [1, 2, 3], 1)
    result[f"polyfit for {bad}"] = errors_of(np.polyfit, [1, 2, 3], [1, bad, 3], 1)
    for name, size in itertools.product(("inv", "eigh", "eigvalsh", "qr"), (2, 5)):
        result[f"{name} {bad} {size}"] = errors_of(getattr(linalg, name), np.eye(size) + np.full((size, size), bad))
"""


@pytest.fixture(scope="module")
def warm(tmp_path_factory):
    with Server("--no-warm-up", cwd=tmp_path_factory.mktemp("floats")) as server:
        client = server.stdio.initialize()
        client.ok("import numpy as np", timeout_ms=240_000)
        yield client


@pytest.mark.parametrize("code", [ORDINARY, EDGES, LINEAR_ALGEBRA], ids=["ordinary", "edges", "linear algebra"])
def test_the_errors_are_a_desktops(warm, code):
    assert differences(warm, PRELUDE + code) == {}


def test_finite_results_come_with_no_error(warm):
    assert in_sandbox(warm, PRELUDE + NO_FALSE_ALARM) == {}


@pytest.mark.parametrize("out", ["None", "x"])
def test_missing_values_in_the_data_raise_no_alarm_and_hide_none(warm, out):
    code = f"""
def outcome(exponent):
    x = np.array([np.nan, -2, 0, np.inf])
    try:
        with np.errstate(all="raise"): np.power(x, exponent, out={out})
    except FloatingPointError as error: return str(error)[:7]
outcome(3), outcome(1.5), outcome(3000)"""
    assert warm.ok(code) == "(None, 'invalid', 'overflo')"


def test_a_warning_names_the_users_line(warm):
    reply = warm.ok("x = np.array([1.0, 0.0])\nnp.log10(x)")
    assert ">:2: RuntimeWarning: divide by zero encountered in log10" in reply


def test_seterr_lasts_from_cell_to_cell_and_through_a_fork(warm):
    assert not warm.manage("fork", name="strict").is_error
    warm.ok("np.seterr(all='raise');", session="strict")
    assert "FloatingPointError: invalid value encountered in sqrt" in warm.run("np.sqrt(-np.ones(2))", session="strict")
    assert "FloatingPointError: underflow" in warm.run("np.array([1e-300]) ** 2", session="strict")
    warm.ok("np.seterr(all='ignore');", session="strict")
    assert warm.ok("np.sqrt(-np.ones(1))", session="strict") == "array([nan])"


def test_javascript_within_a_loop_gives_no_warning(warm):
    code = """
import time
def slow(x):
    time.sleep(0.001); print(end=""); bytearray(50_000_000)
    return x + time.time() * 0
with np.errstate(all="raise"):
    print(np.vectorize(slow)([1.0, 2.0]), np.frompyfunc(slow, 1, 1)([1.0]), np.full(9, 46_000, np.int32) ** 2 > 0)"""
    assert warm.ok(code).startswith("[1. 2.] [1.0] [ True")


def test_scipy_raises_and_is_quiet_as_on_a_desktop(warm):
    code = """
from scipy import linalg, special, stats
x = np.linspace(0.01, 0.99, 5000)
with np.errstate(all="raise", under="ignore"):
    special.erf(x), special.gamma(x), special.expit(-50 * x), special.expm1(-5 * x), special.logit(x)
    stats.norm.ppf(x), stats.t.sf(9 * x, 5), stats.beta.pdf(x, 2, 3), stats.binom.pmf(3, 10, x), stats.chi2.cdf(x, 3)
try: linalg.inv([[1, 2], [2, 4]])
except np.linalg.LinAlgError: print("refused")"""
    assert warm.ok(code, timeout_ms=240_000) == "refused\n"
