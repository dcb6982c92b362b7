"""Each function that the integer repairs patch takes every call that it takes on a desktop, and gives the same.

The calls are drawn from each function's own signature, by position and by keyword, and compared with native CPython
and the same numpy and pandas. Many are wrong on purpose: they must then fail on both sides.
"""

import inspect
import os
import random
import re

import numpy as np
import pandas as pd
import pytest
from harness import Server
from harness.native import differences, in_sandbox

SEED = int(os.environ.get("SEED", 12))
CALLS_OF_EACH = int(os.environ.get("CALLS_OF_EACH", 40))
# Without --full, only this many of each function's calls are made.
SAMPLE_OF_EACH = 10

PRELUDE = """
import io, warnings
import numpy as np, pandas as pd
warnings.simplefilter("ignore")

class Sub(np.ndarray):
    pass

def array(values, dtype):
    return np.array(values, dtype=dtype)

def output(shape, dtype):
    global last_output
    last_output = np.zeros(shape, dtype)
    return last_output

def describe(value):
    if isinstance(value, (pd.Series, pd.DataFrame, pd.Index)):
        return [type(value).__name__, str(getattr(value, "dtypes", "")), describe(value.to_numpy(object).tolist())]
    if isinstance(value, (np.ndarray, np.generic)):
        kind = type(value).__name__ if isinstance(value, np.ndarray) else "scalar"
        return [kind, value.dtype.str, value.shape, describe(value.tolist()), value is last_output]
    if isinstance(value, (list, tuple)):
        return [type(value).__name__, *map(describe, value)]
    return f"{value + 0:.6g}" if isinstance(value, float) else value.str if isinstance(value, np.dtype) else repr(value)

def attempt(source):
    global last_output
    last_output = None
    np.random.seed(1)
    try:
        # What a float that fits no integer becomes is the processor's choice, but both must say that it happened.
        with np.errstate(invalid="raise"):
            return describe(eval(source))
    except Exception:
        return "fails"
"""

BIG = "[2_000_000_000, 7, 2_000_000_000]"
VECTORS = [
    *(BIG, "[3, 1, 2]", "(1, 0, 1)", "range(3)", "[True, False, True]", "[2.5, 1.0, 3.0]", "[np.int8(1), 2, 3]"),
    *(f"array([3, 1, 2], '{dtype}')" for dtype in ("i4", "i8", "u1", "u4", "f4", "?")),
    f"array({BIG}, 'i4')",
    f"array({BIG}, 'i4').view(Sub)",
    f"np.ma.array({BIG}, 'i4', mask=[0, 1, 0])",
    "pd.Series([3, 1, 2], dtype='int32')",
]
NUMBERS = [vector for vector in VECTORS if "True" not in vector and "?" not in vector]
MATRIX = f"[{BIG}, [1, 2, 3], {BIG}]"
DATA = [*VECTORS, *[MATRIX] * 4, f"array({MATRIX}, 'i4')", f"array({MATRIX}, 'i8').view(Sub)", "2", "100_000", "[]"]
INDICES = ["[2, 0, 1]", "1", "array([2, 0, 1], 'i8')", "array([0, 1, 1], 'i4')", "np.int64(1)", "pd.Series([0, 1, 2])"]
MASKS = ["[True, False, True]", "array([0, 1, 1], '?')", "[1, 0, 1]"]
DTYPES = ["int", "int", "'int'", "np.int_", "np.intp", "'l'", "None", "np.int32", "'i4'", "float", "'u8'"]
SHAPES = ["3", "(3, 3)", "(3,)"]
GROUPS = [f"[{a}, {b}]" for a in VECTORS[:3] + VECTORS[7:9] for b in (VECTORS[1], VECTORS[7], VECTORS[9])]

# What may be given for a parameter of each name. An optional one that is not here is left out.
VALUES = {
    name: values
    for names, values in {
        "a a1 a2 A ar ar1 ar2 arr array ary b B data m object p prototype self v values x x1 x2 y keys": DATA,
        "a_min a_max min max prepend append to_end to_begin default fill_value initial value v1 v2": ["2", "[1, 2, 3]"],
        "indices obj repeats sorter kth multi_index": INDICES,
        "condition where mask": MASKS,
        "dtype from_ to type1 type2 arg1 arg2": DTYPES,
        "shape new_shape size dimensions dims": SHAPES,
        "arrays tup choices choicelist": GROUPS,
        "axis": ["0", "-1", "None"],
        "out": ["None", *(f"output({shape}, '{dtype}')" for shape in ("()", "3", "(3, 3)") for dtype in ("i8", "i4"))],
        "keepdims copy subok return_index return_inverse return_counts return_indices sparse": ["True", "False"],
        "include_initial replace": ["True", "False"],
        "n N M k shift reps pad_width indices_or_sections decimals offset num minlength ndmin": ["1", "3"],
        "start start_or_stop low source axis1 ngood": ["0", "1"],
        "stop high nbad": ["5", "3_000_000"],
        "step nsample destination axis2": ["1"],
        "q lam": ["0.5", "1"],
        "bins": ["2", "[0, 2, 4]"],
        "weights": ["None", "[1, 2, 3]", "array([1, 2, 3], 'i4')"],
        "condlist": ["[array([1, 0, 0], '?'), array([0, 1, 0], '?')]"],
        "pvals": ["[0.5, 0.5]"],
        "iter": ["range(3)", BIG],
        "buffer": ["bytes(range(16))"],
        "fname": ["['5000000000 1']", "['3 1']"],
        "function": ["lambda i, j=1: i * j"],
        "func1d": ["sum", "lambda row: 2 ** len(row)", "lambda row: [1, 2]", "lambda row: row"],
    }.items()
    for name in names.split()
}
RUNNING_TOTALS = ["cumprod", "cumsum", "cumulative_prod", "cumulative_sum", "nancumprod", "nancumsum"]
# Where a name means something else, or where a large value would only exhaust the memory.
SPECIAL = {
    "bincount": {"x": INDICES},
    "binomial": {"n": INDICES, "p": ["0.5"]},
    "choice": {"a": ["5", *VECTORS], "p": ["None"]},
    "choose": {"a": ["[0, 1, 0]", "array([1, 0, 1], 'i8')"], "self": ["array([1, 0, 1], 'i8').view(Sub)"]},
    "geometric": {"p": ["0.5"]},
    "logseries": {"p": ["0.5"]},
    "logspace": {"stop": ["2", "10"]},
    "negative_binomial": {"p": ["0.5"]},
    "permutation": {"x": ["5", *VECTORS]},
    "polyder": {"m": ["1"]},
    # The order on each side of a partition is free.
    "partition": {"a": VECTORS[1:4]},
    # These give the right values in another width if they are given a lone integer, or no dtype.
    "union1d": {"ar1": VECTORS, "ar2": VECTORS},
    "indices": {"dtype": ["int", "'i4'"]},
    "zipf": {"a": ["3.0"]},
    "arange": {"stop": ["5"]},
    "full": {"fill_value": ["2", "3_000_000_000", "[1, 2, 3]", "np.int32(1)"]},
    "integers": {"dtype": ["int", "np.int32", "'int'"]},
    # numpy does not check the shape of these functions' output, and writes beyond it. WRITTEN_OUT gives them one.
    **{name: {"out": ["None"]} for name in ["accumulate", "reduceat", *RUNNING_TOTALS]},
}

ARRAYS = [value for value in DATA if value.startswith(("array", "np.ma"))]
METHODS = "argmax argmin argsort astype choose cumprod cumsum nonzero prod repeat searchsorted sum take trace"
DRAWS = (
    "binomial choice geometric hypergeometric logseries multinomial negative_binomial permutation poisson randint zipf"
)
UFUNCS = "abs absolute add floor_divide gcd lcm left_shift matmul maximum minimum mod multiply pow power remainder square subtract"  # noqa: E501
TABLES = [
    *(f"pd.Series({BIG}, dtype='{dtype}')" for dtype in ("int32", "Int32", "uint32", "int64")),
    *("pd.Series([True, False, True])", "pd.Series(list('abc'))", "pd.Series([True, None], dtype='boolean')"),
    f"pd.DataFrame({{'k': list('abc'), 'v': array({BIG}, 'i4')}})",
    f"pd.DataFrame({{'m': [True, True, False], 'v': pd.array({BIG}, 'Int32')}})",
]
# Functions whose signatures say too little, or whose results are not fixed by their arguments.
WRITTEN_OUT = {
    "np.einsum": ["np.einsum('i,i', {v}, {v})", "np.einsum({v}, [0], {v}, [0])", "np.einsum('i->', {v}, dtype={t})"],
    "np.where": ["np.where({v})", "np.where({m}, {d}, {d})"],
    "np.empty": ["np.empty(3, {t}).dtype", "np.empty(shape=3, dtype={t}).dtype"],
    "np.empty_like": ["np.empty_like({v}).dtype", "np.empty_like({v}, {t}).dtype"],
    "np.ma.empty": ["np.ma.empty(3, {t}).dtype", "np.ma.zeros(3, dtype={t})", "np.ma.ones(3, {t})"],
    "np.fromfile": ["(open('f', 'wb', 0).write(bytes(16)), np.fromfile('f', {t}), np.fromfile(file='f', dtype={t}))"],
    "np.fromstring": ["np.fromstring('5 1', {t}, sep=' ')", "np.fromstring('5 1', dtype={t}, sep=' ')"],
    "np.result_type": ["np.result_type({t}, {t})"],
    **{f"np.{name}": [f"np.{name}({{d}})", f"np.{name}({{v}}, {{v}})"] for name in ("atleast_1d", "atleast_2d")},
    **{f"np.{name}": [f"np.{name}({{v}}, {{v}})"] for name in ("atleast_3d", "broadcast_arrays", "meshgrid")},
    "np.ix_": ["np.ix_({n}, {n})"],
    "np.argpartition": ["np.sort(np.argpartition({v}, {i}))", "np.sort(np.asanyarray({v}).argpartition({i}))"],
    **{
        f"np.{name}": [f"np.{name}({operands}{more})" for more in ("", ", dtype={t}", ", {o}", ", out={o}")]
        for name in UFUNCS.split()
        for operands in ["{d}" if getattr(np, name).nin == 1 else "{d}, {i}"]
    },
    "np.ma.masked_all": ["np.ma.masked_all(3, {t})", "np.ma.masked_all(shape=3, dtype={t})"],
    "outputs": [
        *(f"np.{name}({{v}}, out=output(3, {{t}}))" for name in [*RUNNING_TOTALS, "add.accumulate"]),
        *("np.cumsum({v}, 0, None, output(3, {t}))", "np.add.reduceat({v}, [0, 1], out=output(2, {t}))"),
    ],
    "outer": ["np.multiply.outer({v}, {v})", "np.add.outer({v}, {v}, dtype={t})"],
    "view": ["array([1, 2], 'i8').view({t})", "array([1, 2], 'i8').view(dtype={t})", "array([1], 'i8').view(Sub)"],
    "put": ["((a := np.zeros(3)).put({i}, 5), a)", "(np.put(a=(a := np.zeros(3)), ind={i}, v=5), a)"],
    "classes": [
        *("np.dtype({t})", "np.dtype(dtype={t})", "np.dtype(({t}, 2))", "np.dtype([('a', {t})]).itemsize"),
        *("np.dtype({{'names': ['a'], 'formats': [{t}]}}).itemsize", "np.iinfo({t}).max", "np.iinfo(int_type={t}).max"),
        *("np.matrix({d})", "np.matrix(data={d}, dtype={t})"),
        *("np.ma.MaskedArray({d})", "np.ma.masked_array({d}, dtype={t})"),
        *("np.r_[{v}, 1]", "np.c_[{v}, {v}]", "np.r_['0,2', {v}, {v}]", "np.mgrid[:2, :3]", "np.ogrid[:2, :3]"),
        *("np.vectorize(int, [{t}])({v})", "np.vectorize(pyfunc=int, otypes=[{t}])({v})", "np.vectorize(int)({v})"),
        *("np.float64(3).astype({t})", "np.zeros(1, array([1], 'i4').dtype.char)"),
    ],
    **{
        f"pandas {name}": [f"{{p}}.{name}({arguments})" for arguments in ("", "0", "axis=0, skipna=False")]
        for name in ("sum", "prod", "cumsum", "cumprod", "cummax", "argmax", "argmin", "argsort")
    },
    "pandas dtypes": [
        *("{p}.astype({t})", "{p}.astype(dtype={t})", "{p}.to_numpy({t})", "{p}.to_numpy(dtype={t}, copy=True)"),
        *("pd.api.types.pandas_dtype(dtype={t})", "pd.Series([1], dtype={t})", "np.sum({p}, axis=0)", "np.cumsum({p})"),
    ],
}  # fmt: skip
FILLERS = {
    "n": NUMBERS,
    "v": VECTORS,
    "d": DATA,
    "i": INDICES,
    "m": MASKS,
    "t": DTYPES,
    "o": VALUES["out"],
    "p": TABLES,
}


def draw_call(rng, callee, function):
    """A call with every required argument and some of the others. The first few go by position."""
    values = VALUES | SPECIAL.get(callee.rpartition(".")[2], {})
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    by_position, arguments = rng.randint(0, len(parameters)), []
    for place, each in enumerate(parameters):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            continue
        is_positional = each.kind is each.POSITIONAL_ONLY or (
            place < by_position and each.kind is not each.KEYWORD_ONLY
        )
        if each.default is not each.empty and (each.name not in values or rng.random() < 0.4):
            by_position = 0
            continue
        arguments.append(("" if is_positional else f"{each.name}=") + rng.choice(values[each.name]))
    return f"{callee}({', '.join(arguments)})"


def fill(rng, template):
    class Choices(dict):
        def __missing__(self, key):
            return rng.choice(FILLERS[key])

    return template.format_map(Choices())


@pytest.fixture(scope="module")
def warm(tmp_path_factory):
    with Server("--no-warm-up", cwd=tmp_path_factory.mktemp("patched")) as server:
        yield server.stdio.initialize()


def patched_names(client):
    """Every function of numpy's modules that is patched for the user's code, as the sandbox itself lists them."""
    code = """
import numpy as np, numpy.linalg, numpy.ma, numpy.random
modules = {"np": np, "np.linalg": np.linalg, "np.ma": np.ma, "np.random": np.random}
result = [
    f"{prefix}.{name}" for prefix, module in modules.items() for name, member in vars(type(module)).items()
    if isinstance(member, property) and not isinstance(vars(module)[name], type)
]"""
    return in_sandbox(client, code)


def draw_calls(names):
    """Returns a list of calls for each function."""
    rng = random.Random(SEED)
    draws = [lambda name=name: draw_call(rng, name, eval(name)) for name in names if name not in WRITTEN_OUT]
    draws += [lambda each=each: fill(rng, rng.choice(each)) for each in WRITTEN_OUT.values() for _ in each[::3]]
    for owners, kind, methods in [
        (ARRAYS, np.ndarray, METHODS),
        (["np.add", "np.multiply", "np.maximum"], np.ufunc, "accumulate reduce reduceat"),
        (["np.random.RandomState(1)"], np.random.RandomState, DRAWS),
        (["np.random.default_rng(1)"], np.random.Generator, "choice integers multinomial permutation permuted"),
    ]:
        draws += [
            lambda owners=owners, kind=kind, name=name: draw_call(
                rng, f"{rng.choice(owners)}.{name}", getattr(kind, name)
            )
            for name in methods.split()
        ]
    return [[draw() for _ in range(CALLS_OF_EACH)] for draw in draws]


def test_the_versions_are_the_same(warm):
    versions = in_sandbox(warm, "import numpy, pandas\nresult = [numpy.__version__, pandas.__version__]")
    assert versions == [np.__version__, pd.__version__]


def test_every_call_gives_what_it_gives_on_a_desktop(warm, tmp_path, monkeypatch, full):
    monkeypatch.chdir(tmp_path)
    drawn = draw_calls(patched_names(warm))
    assert len(set().union(*drawn)) > 4000
    calls = sorted({call for each in drawn for call in (each if full else each[:SAMPLE_OF_EACH])})
    found = differences(warm, f"{PRELUDE}\nresult = {{source: attempt(source) for source in {calls!r}}}")
    # Lists become arrays on the way, so a few calls work here that a desktop refuses for want of an array.
    lenient = re.compile(r"np\.(\w?split|nan_to_num|ma\.masked_\w+)\(")
    found = {call: both for call, both in found.items() if not (lenient.match(call) and both["native"] == "fails")}
    assert not found, "\n".join(f"{call}\n  {both['native']}\n  {both['here']}" for call, both in found.items())
