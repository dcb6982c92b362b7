"""Seeded calls that reach the native kernels. test_kernels.py makes them natively and in the sandbox.

`result` has, for each, the error or the warnings, the type and shape, the values that are not finite, and sums of the
rest.
"""

import itertools
import warnings

import numpy as np

random = np.random.default_rng(19)
result = {}


def summary(value):
    if isinstance(value, tuple):
        return [summary(part) for part in value]
    array = np.asarray(value)
    odd = np.flatnonzero(~np.isfinite(array))
    flat = np.where(np.isfinite(array), array, 0).astype(np.complex128).ravel()
    size = np.abs(flat).sum()
    sums = [(flat * np.cos(np.arange(flat.size) * step)).sum() / max(size, 30) for step in (0, 1)]
    exact = [type(value).__name__, str(array.dtype), array.shape, array.ravel()[odd][:50].tolist(), int(odd.sum())]
    return {"exact": str(exact), "close": [*np.real(sums), *np.imag(sums), np.log(size + 30)]}


def case(name, work, /, *arguments, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            outcome = summary(work(*arguments, **options))
        except Exception as error:
            outcome = f"{type(error).__name__}: {error}"
    # Whether an infinity also raises "invalid" depends on how a BLAS pads its blocks.
    messages = [str(each.message) for each in caught if "invalid" not in str(each.message)]
    result[f"{len(result)} {name}"] = [outcome, messages]


def array(*shape, dtype="f8"):
    """In a layout chosen at random."""
    layout = random.integers(7)
    values = random.standard_normal([2 * size for size in shape]).astype(dtype)
    strided = values[tuple(slice(None, None, 2) for _ in shape)]
    if layout == 0 and strided.size:
        return np.broadcast_to(strided[:1], shape)
    corner = values[tuple(slice(size) for size in shape)]
    dense = strided.copy("C")
    return [strided, strided, dense, strided.copy("F"), corner, corner[::-1], dense[..., ::-1]][layout]


def spoiled(values, *intruders):
    values = values.copy()
    for intruder in intruders:
        values.flat[random.integers(values.size)] = intruder
    return values


def products():
    for _ in range(60):
        m, k, n = random.choice([0, 1, 1, 2, 17, 33, 33, 64, 64, 90, 150], 3).tolist()
        dtype = random.choice(["f4", "f8"])
        a, b = array(m, k, dtype=dtype), array(k, n, dtype=random.choice([dtype, dtype, "f8", "i2"]))
        v = array(k, dtype=dtype)
        case("matmul", np.matmul, a, b)
        case("dot", np.dot, a, b)
        case("dot method", a.dot, v)
        case("vector dot", np.dot, v, b)
        case("inner", np.inner, a, b.T)
        case("matvec", np.matvec, a, v)
        case("vecmat", np.vecmat, v, b)
        case("batches", np.matmul, array(2, 1, m, k), array(3, k, n))
        case("dot of a stack", np.dot, array(3, m, k), b)
        case("strided out", np.matmul, array(m, k), b, out=np.zeros((m, 2 * n))[:, ::-2])
        out = np.zeros((m, n), random.choice(["f4", "f8"]), order=random.choice(["C", "F"]))
        case("dot out", np.dot, a, b, out=out)
        case("mismatch", np.dot, a, array(k + 1, n))
    for dtype in "f4", "f8":
        special_products(array(70, 70, dtype=dtype).copy(), array(3, 5000, dtype=dtype))


def special_products(a, long):
    case("vecdot", np.vecdot, long, long[::-1])
    case("long vectors", np.dot, long[0], long[1])
    case("norm", np.linalg.norm, long)
    case("with itself", np.matmul, a, a.T)
    case("in place", np.matmul, same := a.copy(), same, out=same)
    case("overlap", np.matmul, (same := a.copy())[:50, :50], same[20:, 20:], out=same[10:60, 10:60])
    case("dot in place", np.dot, same := a.copy(), same, out=same)
    case("subclass", np.dot, a.view(np.matrix), a)
    case("cov", np.cov, a)
    case("tensordot", np.tensordot, a, a, 1)
    case("einsum", np.einsum, "ij,jk", a, a, optimize=True)
    case("power", np.linalg.matrix_power, a, 3)
    for work in np.matmul, np.dot:
        case("NaN", work, spoiled(a, np.nan), a)
        case("infinity", work, a, spoiled(a, np.inf, -np.inf))
        case("overflow", work, np.full_like(a, np.finfo(a.dtype).max), np.full_like(a, 2))


def signed(vectors):
    """A vector's sign is not defined, and differs between releases of LAPACK."""
    return vectors * np.sign(vectors[np.abs(vectors).argmax(0), np.arange(vectors.shape[1])])


def linear_algebra(n):
    linalg = np.linalg
    a, tall, b = random.standard_normal((n, n)).T[::-1], random.standard_normal((n + 90, n)), array(n, 35)
    positive = a @ a.T + np.eye(n)
    for dtype in "f4", "f8":
        case("solve", linalg.solve, a.astype(dtype), b.astype(dtype))
    case("inv", linalg.inv, np.stack([a, positive]))
    case("slogdet", linalg.slogdet, a)
    case("cholesky", linalg.cholesky, positive)
    case("not positive", linalg.cholesky, a + a.T)
    case("qr", linalg.qr, tall)
    case("pinv", linalg.pinv, tall.T)
    case("lstsq", lambda: linalg.lstsq(tall, np.cos(tall))[0])
    case("eigvals", lambda: np.sort_complex(linalg.eigvals(a)))
    if n > 1:
        case("svd", lambda: (linalg.svd(tall).S, signed(linalg.svd(tall, full_matrices=False).U)))
        case("eigh", lambda: (linalg.eigh(a + a.T, "U").eigenvalues, signed(linalg.eigh(a + a.T).eigenvectors)))
        singular = a * (np.arange(n) != n // 2)
        for work in linalg.inv, linalg.det, lambda matrix: np.int64(linalg.matrix_rank(matrix)):
            case("singular", work, singular)
        for work in linalg.svd, linalg.eig:
            case("NaN", work, spoiled(a, np.nan))


def sorting():
    for dtype, length in itertools.product(["f4", "f8", "i4", "i8", "u4", "u8", ">f8"], [0, 255, 256, 5000]):
        bits = random.integers(0, 256, length * np.dtype(dtype).itemsize, np.uint8).view(dtype)
        values = random.choice(bits[:700], length) if length else bits
        if "f" in dtype and length:
            values = spoiled(values, np.nan, -np.nan, np.inf, -np.inf, *[0.0, -0.0] * 5)
        case("stable", lambda values=values: np.argsort(values, kind="stable"))
        case("stable zeros", np.signbit, stable := np.sort(values, stable=True))
        columns = np.sort(np.c_[values, values], axis=0)
        for ordered in np.sort(values), values[np.argsort(values)], columns[:, 1], np.sort(values[::-1]):
            case("sort", np.array_equal, ordered, stable, equal_nan=True)
        case("each index once", np.sort, np.argsort(values))


def of_numpy():
    products()
    for n in 0, 1, 40, 70, 200:
        linear_algebra(n)
    sorting()


def blas(routine, dtype):
    a = (array(50, 50) / 9 + np.eye(50) * 3).astype(dtype)
    b, c, x = array(50, 37, dtype=dtype), array(50, 37, dtype=dtype), array(100, dtype=dtype)
    for one, two, three, four in itertools.product([0, 1], repeat=4):
        block, beta, half = b.T if one else b, [0, 0.5][four], np.tril(a) if two else np.triu(a)
        unread, steps = np.where(half == 0, np.nan, half), {"incx": [1, -2][one], "incy": [2, -1][three]}
        case("gemm", routine("gemm"), 2 * three, a, block, beta, c if four else c * np.nan, trans_a=two, trans_b=one)
        case("gemv", routine("gemv"), 2, a, x, beta, x, trans=two, **steps)
        case("ger", routine("ger"), 2, x[:50], x[:37], incx=[1, -1][one], incy=[1, -1][two], a=c.copy())
        case("symm", routine("symm"), 2, unread, block, beta, c.T if one else c, side=one, lower=two)
        case("symv", routine("symv"), 2, unread, x, beta, x, lower=two, **steps)
        case("syrk", routine("syrk"), 2, block, beta, a, trans=one, lower=two)
        case("syr2k", routine("syr2k"), 2, block, block[::-1], beta, a, trans=one, lower=two)
        for name in "trmm", "trsm":
            case(name, routine(name), 2, unread, block, side=one, lower=two, trans_a=three, diag=four)


def of_scipy():
    from scipy import linalg

    for dtype in "f4", "f8":
        blas(lambda name, dtype=dtype: linalg.get_blas_funcs(name, dtype=dtype), dtype)
        a = (random.standard_normal((150, 150)) + 40 * np.eye(150)[::-1]).astype(dtype)
        singular = a * (np.arange(150) != 70)
        case("lu", linalg.lu, a[:, :99])
        case("solve", linalg.solve, a, a.T)
        case("inv", linalg.inv, a)
        case("cholesky", linalg.cholesky, a @ a.T)
        case("eigh", linalg.eigvalsh, a + a.T)
        case("svd", linalg.svdvals, a)
        case("expm", linalg.expm, a / 50)
        getrf, potrf = linalg.get_lapack_funcs(["getrf", "potrf"], dtype=dtype)
        case("singular", np.int64, getrf(singular)[2])
        case("not positive", np.int64, potrf(singular.T @ singular)[1])
