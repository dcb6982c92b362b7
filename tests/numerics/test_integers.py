"""Integers are as wide as on a desktop, or an error says that they do not fit.

Each expected text is what numpy 2.4 and pandas 3 print on x86-64 Linux.
"""

# A case and its expected text share a line.
# ruff: noqa: E501

import re
import textwrap

import pytest

TIMEOUT_MS = 240_000

EXACT = {
    "np.arange(100_000).sum()": "np.int64(4999950000)",
    "np.arange(3)": "array([0, 1, 2])",
    "np.arange(np.int32(3))": "array([0, 1, 2])",
    "np.array([[100_000]]) ** 2": "array([[10000000000]])",
    "np.asarray(range(1, 21)).prod()": "np.int64(2432902008176640000)",
    "np.array([2**32 - 1, 1]) + 1": "array([4294967296,          2])",
    "np.full(2, 2**30) * 8": "array([8589934592, 8589934592])",
    "np.fromiter(range(2), int) + 2**40": "array([1099511627776, 1099511627777])",
    "np.zeros(2, dtype=int) + 2**40": "array([1099511627776, 1099511627776])",
    'np.ones(2, "int").dtype == int': "True",
    "np.zeros_like([1, 2]) + 2**40": "array([1099511627776, 1099511627776])",
    'np.zeros(1, dtype=[("n", int)])["n"] + 2**40': "array([1099511627776])",
    "np.array([3e12]).astype(int)": "array([3000000000000])",
    'np.array([3e12]).astype("int")': "array([3000000000000])",
    "np.array([3e12]).astype(np.int_)": "array([3000000000000])",
    "np.float64(3e12).astype(int)": "np.int64(3000000000000)",
    "np.linspace(0, 1e12, 2, dtype=int)": "array([            0, 1000000000000])",
    'np.loadtxt(["5000000000 1"], dtype=int)': "array([5000000000,          1])",
    "np.r_[1:3] * 2**40": "array([1099511627776, 2199023255552])",
    "np.mgrid[:2, :1] * 2**40": "array([[[            0],\n        [1099511627776]],\n\n       [[            0],\n        [            0]]])",
    "np.meshgrid([1], [2])": "(array([[1]]), array([[2]]))",
    "np.matrix([[2**30]]) * 8": "matrix([[8589934592]])",
    "np.iinfo(12).max": "9223372036854775807",
    "np.iinfo(int).max": "9223372036854775807",
    "np.issubdtype(np.arange(2).dtype, int)": "True",
    "np.where([True, False], 2**40, 0)": "array([1099511627776,             0])",
    "np.where(np.array([1, 0], np.int8), 2**30, 0) * 8": "array([8589934592,          0])",
    "np.select([np.array([True, False])], [2**40], default=2**41)": "array([1099511627776, 2199023255552])",
    "np.apply_along_axis(lambda row: 2 ** int(row[0]), 1, [[1], [40]])": "array([            2, 1099511627776])",
    "np.sum([2**31 - 1, 1])": "np.int64(2147483648)",
    "np.prod(range(1, 21))": "np.int64(2432902008176640000)",
    "np.cumsum([2**31 - 1, 1])": "array([2147483647, 2147483648])",
    "np.cumulative_prod([2**20, 2**20])": "array([      1048576, 1099511627776])",
    "np.nansum(np.full(4, 2**30, np.int32))": "np.int64(4294967296)",
    "np.full(4, 2**30, np.int32).sum()": "np.int64(4294967296)",
    "np.full((2, 2), 2**30, np.int32).trace()": "np.int64(2147483648)",
    "np.full(2, 2**30, np.int32).cumsum()": "array([1073741824, 2147483648])",
    "np.full(5, 255, np.uint8).prod()": "np.uint64(1078203909375)",
    "np.full(4, 2**31, np.uint32).sum(axis=0)": "np.uint64(8589934592)",
    "np.ones(100_000, bool).sum() ** 2": "np.int64(10000000000)",
    "np.add.reduce(np.full(4, 2**30, np.int32))": "np.int64(4294967296)",
    "np.multiply.accumulate([2**20, 2**20])": "array([      1048576, 1099511627776])",
    "np.ma.array([2**30, 2**30, 1], mask=[0, 0, 1], dtype=np.int32).sum()": "np.int64(2147483648)",
    "np.dot([2**20], [2**20])": "np.int64(1099511627776)",
    "np.outer([2**20], [2**20])": "array([[1099511627776]])",
    'np.einsum("i,i", [2**20], [2**20])': "np.int64(1099511627776)",
    "np.polyval([1, 0, 0], 2**20)": "np.int64(1099511627776)",
    "np.convolve([2**20], [2**20])": "array([1099511627776])",
    "np.linalg.matrix_power([[1, 1], [1, 0]], 80)[0, 1]": "np.int64(23416728348467685)",
    "np.arange(100_000.0).argmax() ** 2": "np.int64(9999800001)",
    "np.argsort([2.0, 1.0])": "array([1, 0])",
    "np.where([0, 1])": "(array([1]),)",
    "np.unique([1.5, 1.5], return_counts=True)": "(array([1.5]), array([2]))",
    "np.bincount(np.zeros(100_000, int)) ** 2": "array([10000000000])",
    "np.histogram([1.0, 2.0], 2)[0]": "array([1, 1])",
    "np.random.seed(1) or np.random.randint(0, 10**12, 2)": "array([163196666091, 605300724808])",
    "np.random.seed(1) or (np.random.randint(100), np.random.randint(0, 100, 3))": "(37, array([12, 72,  9]))",
    "np.random.seed(1) or (np.random.choice(9, 2), np.random.permutation(3), np.random.poisson(5, 2))": "(array([5, 8]), array([0, 2, 1]), array([7, 6]))",
    "np.random.RandomState(1).randint(9, size=2)": "array([5, 8])",
    "np.random.default_rng(1).choice([10, 20], 2)": "array([10, 20])",
    "np.random.default_rng(1).permutation(3)": "array([0, 1, 2])",
    "pd.Series([3e12]).astype(int).tolist()": "[3000000000000]",
    'pd.Series(["5000000000"]).astype("int").tolist()': "[5000000000]",
    'pd.DataFrame({"a": [3e12]}).astype({"a": int}).a.tolist()': "[3000000000000]",
    "pd.Series([3e12]).to_numpy(dtype=int)": "array([3000000000000])",
    "(pd.Series([2**30], dtype=int) * 8).tolist()": "[8589934592]",
    'pd.read_csv(io.StringIO("a\\n5000000000"), dtype=int).a.tolist()': "[5000000000]",
    '(pd.DataFrame({"a": np.arange(2)}).dtypes == int).tolist()': "[True]",
    'pd.Series([2**30] * 2, dtype="int32").cumsum().tolist()': "[1073741824, 2147483648]",
    'pd.concat([pd.DataFrame({"a": [1], "s": ["x"]}).assign(b=1.5)] * 2).b.tolist()': "[1.5, 1.5]",
    'pd.DataFrame({"a": [1, 1], "b": [2, 3]}).pivot_table(index="a", columns="b", aggfunc=len, margins=True).All.sum()': (
        "np.int64(4)"
    ),
    "[{n: 1}.get(np.int32(n)) for n in (2**31 - 1, -(2**31), -1)]": "[1, 1, 1]",
    "{2**32 - 1: 1}.get(np.uintc(2**32 - 1))": "1",
    'pd.Series([2**30] * 2, dtype="int32").prod()': "np.int64(1152921504606846976)",
    "pd.Series([True] * 100_000).cumsum().iloc[-1] ** 2": "np.int64(10000000000)",
    'pd.Series([2**30] * 4, dtype="int32").agg(np.sum)': "np.int64(4294967296)",
    'pd.Series([2**31] * 4, dtype="UInt32").sum()': "np.uint64(8589934592)",
    'pd.Series([2**30] * 2, dtype="Int32").cumsum().tolist()': "[1073741824, 2147483648]",
    "(pd.Series([True]) * 10**10).tolist()": "[10000000000]",
    "pd.Series(range(100_000)).argmax() ** 2": "np.int64(9999800001)",
    "np.array([True]) * 2**30 * 4": "array([4294967296])",
    "np.power(2, 40), np.maximum(10**10, 0)": "(np.int64(1099511627776), np.int64(10000000000))",
    "np.square([100_000]), type(np.square)": "(array([10000000000]), <class 'numpy.ufunc'>)",
    "np.diff([-(2**31), 1])": "array([2147483649])",
    "np.array([3e12]).astype(np.dtype(int))": "array([3000000000000])",
    "np.vectorize(lambda n: 2 ** int(n))([1, 40])": "array([            2, 1099511627776])",
    "np.vectorize(int, otypes=[int])([3e12])": "array([3000000000000])",
    "np.histogram([1, 2], 2, range=(0, 10**10))[0]": "array([2, 0])",
    "np.ma.sum(np.full(4, 2**31, np.uint32))": "np.uint64(8589934592)",
    "np.ma.array([1]).fill_value": "np.int64(999999)",
    "np.sum(a=[2**31 - 1, 1])": "np.int64(2147483648)",
    'getattr(np, "arange")(2), getattr(big, "cumsum")()': "(array([0, 1]), array([1073741824, 2147483648]))",
    'np.genfromtxt(["1 2"], int, converters={1: int})': "array([1, 2])",
    'np.ma.array([(1, 2)], [("a", int), ("b", int)]).dtype == [("a", int), ("b", int)]': "True",
    "np.ma.masked_less([1, 2**30], 2).max() * 8": "np.int64(8589934592)",
    '(a := [[1]], np.r_["a, a"].shape)[1]': "(1, 2)",
    "pickle.loads(pickle.dumps(np.sum))([2**31 - 1, 1])": "np.int64(2147483648)",
}
NARROW = {
    "np.array([1], dtype=np.int32)": "array([1], dtype=int32)",
    'np.array([1], "int32")': "array([1], dtype=int32)",
    'np.arange(2, dtype="i4")': "array([0, 1], dtype=int32)",
    "np.asarray(np.ones(1, np.int32))": "array([1], dtype=int32)",
    "np.array([np.int32(1)])": "array([1], dtype=int32)",
    'np.array(array.array("i", [1]))': "array([1], dtype=int32)",
    "np.concatenate([np.ones(1, np.int32)] * 2)": "array([1, 1], dtype=int32)",
    "np.where([True], np.ones(1, np.int32), 0)": "array([1], dtype=int32)",
    "np.ones(2, np.int32).sum(dtype=np.int32)": "np.int32(2)",
    "np.maximum.reduce(np.ones(2, np.int32))": "np.int32(1)",
    "np.random.randint(1, size=1, dtype=np.int32)": "array([0], dtype=int32)",
    "np.array([2**31 - 2, -(2**31) + 1], np.int32) + np.array([1, -1], np.int32)": "array([ 2147483647, -2147483648], dtype=int32)",
    "np.subtract.accumulate(np.array([9, 2, 3], np.int32)[::-1])": "array([ 3,  1, -8], dtype=int32)",
    "np.full((2, 3), 7, np.int32) @ np.full((3, 1), 5, np.int32)": "array([[105],\n       [105]], dtype=int32)",
    "(np.int32(-2) ** 31, 2 ** np.int32(30), np.int32(1) << 30, np.int32(4) ** 0.5)": "(np.int32(-2147483648), np.int32(1073741824), np.int32(1073741824), np.float64(2.0))",
    "np.vectorize(abs)(np.ones(1, np.int32))": "array([1], dtype=int32)",
    "np.zeros(1, big.dtype.char)": "array([0], dtype=int32)",
    "np.add(1, 2, dtype=np.int32)": "np.int32(3)",
    "np.full(1, 2**31, np.uint32) + np.uint32(2**31)": "array([0], dtype=uint32)",
    'pd.Series([1]).astype("int32").dtype': "dtype('int32')",
}
INDICES = {
    "np.take([5, 6], np.array([1, 0]))": "array([6, 5])",
    "np.arange(2).repeat(np.array([1, 2]))": "array([0, 1, 1])",
    "np.repeat([5, 6], repeats=pd.Series([1, 2]))": "array([5, 6, 6])",
    "np.bincount(np.array([1, 1]), minlength=3)": "array([0, 2, 0])",
    "np.choose(np.array([1, 0]), [[1, 2], [3, 4]])": "array([3, 2])",
    "(a := np.zeros(2), a.put(np.array([1]), 5))[0]": "array([0., 5.])",
    "np.add.reduceat(np.arange(4), np.array([0, 2]))": "array([1, 5])",
    "np.partition([3, 1, 2], np.array([0, 1]))": "array([1, 2, 3])",
    "np.searchsorted([2, 1], 2, sorter=np.array([1, 0]))": "np.int64(1)",
    "np.unravel_index(np.array([3]), (2, 2))": "(array([1]), array([1]))",
    "np.insert([1, 2], np.array([1]), 9)": "array([1, 9, 2])",
    "np.random.binomial(np.array([3, 4]), 1.0)": "array([3, 4])",
    "np.random.hypergeometric(np.array([3]), 0, np.array([2]))": "array([2])",
}
# The user asked for int32.
WRAPPING = {
    "big + big": "array([-2147483648, -2147483648], dtype=int32)",
    "-big - big - big": "array([1073741824, 1073741824], dtype=int32)",
    "big * 4": "array([0, 0], dtype=int32)",
    "big ** 2": "array([0, 0], dtype=int32)",
    "big << 2": "array([0, 0], dtype=int32)",
    "big @ big": "np.int32(0)",
    "big.dot(big)": "np.int32(0)",
    "np.einsum('i,i', big, big)": "np.int32(0)",
    "np.lcm(big, 5)": "array([1073741824, 1073741824], dtype=int32)",
    "big.sum(dtype=np.int32)": "np.int32(-2147483648)",
    "big.cumprod(dtype=np.intc)": "array([1073741824,          0], dtype=int32)",
    "big[0] ** 2": "np.int32(0)",
    "2 ** np.int32(40)": "np.int32(0)",
    "1 << np.int32(40)": "np.int32(0)",
    "np.full(4, 2**30, np.uint32).sum(dtype=np.uint32)": "np.uint32(0)",
    "(pd.Series(big) * 4).tolist()": "[0, 0]",
}
# `positions` is a library's array of `intp`, which a desktop would hold in 64 bits.
WIDENED = [
    *("positions + positions", "-positions - positions - positions", "positions * 4", "positions**2", "positions << 2"),
    *("positions @ positions", "positions.dot(positions)", "np.vdot(positions, positions)", "np.lcm(positions, 5)"),
    *("np.einsum('i,i', positions, positions)", "np.vecdot(positions, positions)", "np.convolve(positions, positions)"),
    *("positions + 2**40", "np.where([1, 0], positions, 2**40)", "np.multiply.outer(positions, positions)"),
    *("positions // 2 * 8", "(positions & -1) * big", "positions[0] * 4", "4 * positions[0]", "positions[0] ** 2"),
    *("np.subtract.accumulate(-positions * [2, -1])", "np.ma.array(positions, mask=[0, 1]) * 4"),
    *("np.add(positions, positions, out=np.zeros(2))", "pd.Series(positions) * 4"),
    *("big[0] + positions[0]", "(big[0] & positions[0]) * 4", "positions[0] % 10**10"),
    *("-(positions * -2)[0]", "abs((positions * -2)[0])", "positions * -2 // -1"),
    *("np.gcd(positions * -2, 0)", "divmod(positions * -2, -1)", "[each.tolist() for each in divmod(positions, -7)]"),
]
STORES = [
    *("a += a", "a *= 4", "a += wide", "a[:] = wide", "a[0] = wide[0]", "a[[0, 1]] = wide", "a[a > 0] = wide"),
    *("a[:] = wide * 1.0", "np.add(a, a, out=a)", "np.add.at(a, [0, 0], 2**30)", "np.cumsum(wide, out=a)"),
    *("np.einsum('i,i->i', a, a, out=a)", "np.put(a, [0, 1], wide)"),
]


@pytest.mark.parametrize(("code", "expected"), EXACT.items(), ids=list(EXACT))
def test_default_integers_and_totals_have_64_bits(arrays, code, expected):
    assert arrays.ok(f"print(repr(({code})))").strip() == expected


@pytest.mark.parametrize(("code", "expected"), NARROW.items(), ids=list(NARROW))
def test_int32_that_was_asked_for_stays(arrays, code, expected):
    assert arrays.ok(f"print(repr(({code})))").strip() == expected


@pytest.mark.parametrize(("code", "expected"), INDICES.items(), ids=list(INDICES))
def test_indices_may_have_64_bits(arrays, code, expected):
    assert arrays.ok(f"print(repr(({code})))").strip() == expected


def test_an_index_too_large_for_32_bits_is_refused(arrays):
    reply = arrays.run("np.arange(3).take(np.array([2**32]))")
    assert reply.is_error
    assert "does not fit in 32 bits" in reply


@pytest.mark.parametrize(("code", "expected"), WRAPPING.items(), ids=list(WRAPPING))
def test_int32_that_was_asked_for_wraps(arrays, code, expected):
    assert arrays.ok(f"print(repr(({code})))").strip() == expected


@pytest.mark.parametrize("code", WIDENED)
def test_a_librarys_positions_are_computed_again_in_64_bits(arrays, code):
    in_64_bits = code.replace("positions", "positions.astype(int)")
    assert arrays.ok(f"print(repr({code}))") == arrays.ok(f"print(repr({in_64_bits}))")


@pytest.mark.parametrize("code", STORES)
def test_a_value_that_does_not_fit_in_a_librarys_positions_is_refused(arrays, code):
    reply = arrays.run(f"a, wide = positions.copy(), np.full(2, 2**40)\n{code}")
    assert reply.is_error
    assert "OverflowError" in reply


@pytest.mark.parametrize("length", [1, 20_000])
@pytest.mark.parametrize("code", ["a[index]", "a[index] = 1", "np.add.at(a, index, 1)"])
def test_an_index_beyond_32_bits_does_not_wrap(arrays, code, length):
    reply = arrays.run(f"a, index = np.zeros(3), np.zeros({length}, int)\nindex[-1] = 2**32\n{code}")
    assert re.search("IndexError|OverflowError", str(reply))


def test_a_loop_keeps_64_bits_once_the_interpreter_has_specialised_it(arrays):
    code = "{str(a.dtype) for _ in range(500) for a in (np.arange(2), np.random.randint(2, size=2), big.cumsum())}"
    assert arrays.ok(code) == "{'int64'}"


def test_imported_names_and_the_users_modules_have_64_bits(arrays):
    source = "from numpy import *\nfrom numpy.random import randint\nkinds = arange(2).dtype, randint(2, size=1).dtype"
    code = f"open('mine.py', 'w').write({source!r})\nimport mine\nmine.kinds"
    assert "(dtype('int64'), dtype('int64'))" in arrays.ok(code)


def test_libraries_have_64_bit_defaults_too(arrays):
    library = "{a.dtype for a in (np.arange(2), np.asarray(1), np.ones(1, int), np.ones(1, bool).sum(), np.int_(1))}"
    reply = arrays.ok(f"eval(compile({library!r}, '/lib/python3.14/site-packages/library.py', 'eval'))")
    assert reply == "{dtype('int64')}"


def test_numpys_functions_can_still_be_inspected_and_replaced(arrays):
    code = """
import inspect
from unittest import mock
with mock.patch("numpy.arange", lambda n: "mocked"):
    print(np.arange(2))
print(np.arange(2).dtype, np.sum.__name__, list(inspect.signature(np.sum).parameters)[:2], hasattr(np.random, "no"))
print(pickle.loads(pickle.dumps(np)) is np)
"""
    assert arrays.ok(code).splitlines() == ["mocked", "int64 sum ['a', 'axis'] False", "True"]


@pytest.mark.parametrize("cast", ["np.array([np.nan]).astype(int)", "np.array([3e12]).astype(np.int32)"])
def test_a_float_that_fits_no_integer_warns_at_the_users_line_in_every_cell(arrays, cast):
    for _ in range(2):
        reply = arrays.ok(f"pass\n{cast};")
        assert ">:2: RuntimeWarning: invalid value encountered in cast" in reply


def test_a_thread_can_give_way_inside_a_failing_or_repeated_call(arrays):
    code = """
import contextlib, time
from concurrent.futures import ThreadPoolExecutor
def work(end):
    while time.monotonic() < end:
        with contextlib.suppress(TypeError):
            np.array(["2020"], "M8[D]") + np.ones(1)
        result = positions * 4
    return int(result[0])
with ThreadPoolExecutor(2) as pool:
    print(*pool.map(work, [time.monotonic() + 2] * 2))
"""
    assert arrays.ok(code).strip() == "4294967296 4294967296"


def test_numpy_can_be_reloaded(arrays):
    assert not arrays.manage("fork", name="reloaded").is_error
    assert "4999950000" in arrays.ok("import importlib\nimportlib.reload(np).arange(100_000).sum()", session="reloaded")


def test_a_forked_session_still_widens(arrays):
    assert not arrays.manage("fork", name="copy").is_error
    assert "4294967296" in arrays.ok("positions * 4", session="copy")


def test_sys_maxsize_is_noted_for_the_users_code_only(arrays):
    assert "sys.maxsize is only 2**31 - 1" in arrays.ok("import sys\nbest = sys.maxsize")
    assert "sys.maxsize is only 2**31 - 1" in arrays.ok("from sys import maxsize")
    assert "maxsize" not in arrays.ok("import csv\ncsv.field_size_limit(sys.maxsize)")
    assert arrays.ok("import platform\nplatform.architecture()[0], 'maxsize' in dir(sys), best") == (
        "('32bit', True, 2147483647)"
    )


def test_an_override_knows_numpys_functions_by_identity(serve):
    code = """
        import numpy as np
        class Wrapper:
            def __array_function__(self, function, types, args, kwargs):
                return function is np.sum, function is getattr(np, function.__name__), np.arange(3).dtype.name
        np.sum(Wrapper())"""
    client = serve().stdio.initialize()
    assert client.ok(textwrap.dedent(code), timeout_ms=TIMEOUT_MS) == "(True, True, 'int64')"
