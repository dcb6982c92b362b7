"""Integers are as wide as on a desktop, or an error says that they do not fit.

Each expected text is what numpy 2.4 and pandas 3 print on x86-64 Linux.
"""

# A case and its expected text share a line.
# ruff: noqa: E501

import re
import textwrap

import pytest
from harness import Server
from harness.native import differences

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
# `p` is such an array too, `q` has its values in a square, and `k` holds pairs of labels.
ON_POSITIONS = [
    *("ndimage.convolve(p, [4])", "ndimage.convolve(input=pd.Series(p), weights=[4])", "ndimage.sobel(q * [1, -1])"),
    *("ndimage.convolve(p, [1], p.copy())", "ndimage.convolve(p * 4, [4], output=p.dtype)"),
    *("signal.convolve2d(q, q)", "signal.correlate(q, q, method='direct')"),
    *("sparse.csr_array((p, (k, k))).data", "sparse.coo_array((p, (k, k))).toarray()"),
    *("sparse.csr_array((p, k, [0, 2, 4]))[0, 0]", "sparse.csr_array((p, k, [0, 2, 4])).diagonal()"),
    *("(sparse.csr_array(q).tocsc() * 4).data", "sparse.csr_array(q > 0) @ p[:2]"),
    *("(sparse.csr_array(q) + sparse.csr_array(q)).data", "pd.Series(p).groupby(k).sum()"),
    *("pd.Series(p).where(p > 2**30, np.full(4, 3e9))", "pd.Series(p).where(p > 2**30, p * 4)"),
    *("p.astype(p.dtype.name) * 4", "sparse.dia_array(q > 0) @ q"),
    *("pd.Series(p).where(p > 2**30, 3e9)", "pd.Series(p * [1, -1, 1, -1]).astype(p.dtype).diff()[1:]"),
]
STORES = [
    *("a += a", "a *= 4", "a += wide", "a[:] = wide", "a[0] = wide[0]", "a[[0, 1]] = wide", "a[a > 0] = wide"),
    *("a[:] = wide * 1.0", "np.add(a, a, out=a)", "np.add.at(a, [0, 0], 2**30)", "np.cumsum(wide, out=a)"),
    *("np.einsum('i,i->i', a, a, out=a)", "np.put(a, [0, 1], wide)"),
]

LIBRARY_WORK = {
    "pandas": """
        df = pd.DataFrame({"k": k, "n": n, "x": x, "day": pd.Timestamp("2020") + pd.to_timedelta(n, "D")})
        print(df.groupby("k").n.agg([np.sum, np.max]).values.tolist())
        print(df.pivot_table("n", "k", df.day.dt.quarter, aggfunc=np.sum).sum().sum())
        print(len(df.merge(df, on="k")), df.take(k).n.sum(), df.iloc[k].n.sum(), len(df.n.repeat(k)))
        print(pd.cut(n, np.array([-1, 50, 500])).value_counts().tolist(), pd.crosstab(k, n % 2).values.sum())
        print(pd.Categorical.from_codes(k, list("abc"))[:2].tolist(), pd.get_dummies(k, dtype=int).sum().tolist())
        print(df.set_index(["k", "n"]).x.unstack(0).shape, df.resample("ME", on="day").n.sum().iloc[0])
        print(df.n.rolling(3).apply(np.sum).max(), df.select_dtypes(int).shape, pd.util.hash_array(n)[1])
        print(df.sort_values(["k", "x"]).n.iloc[0], df.sample(3, random_state=0).n.tolist(), df.describe().shape)
    """,
    "scipy": """
        from scipy import cluster, interpolate, ndimage, optimize, signal, sparse, spatial, special, stats
        graph = sparse.csr_array((n + 1, (n, (n + 1) % 120)))
        print(graph.sum(), sparse.csgraph.dijkstra(graph, indices=np.array([0]))[0, -1], (graph @ n).max())
        print(stats.rankdata(k)[0], stats.mode(k).count, f"{stats.kendalltau(k, n).statistic:.4f}")
        print(f"{stats.mannwhitneyu(k, n).statistic} {stats.chi2_contingency(np.array([[9, 2], [3, 7]]))[0]:.4f}")
        print(stats.binom.rvs(k, 1.0).sum(), stats.binned_statistic(n, n, np.sum, 2).statistic, special.comb(k, 2).sum())
        print(spatial.KDTree(points).query(points[:2], k=np.array([2]))[1].tolist(), len(spatial.ConvexHull(points).vertices))
        print(ndimage.label(k.reshape(10, 12))[1], ndimage.sum_labels(n, k, np.arange(3)), signal.find_peaks(k)[0][:2])
        print(optimize.linear_sum_assignment(n[:9].reshape(3, 3) ** 2)[1].tolist(), interpolate.interp1d(n, n)(1.5))
        print(cluster.hierarchy.fcluster(cluster.hierarchy.linkage(points), 3, "maxclust").max())
    """,
    "sklearn": """
        import warnings
        warnings.filterwarnings("ignore", module="joblib|threadpoolctl")
        from sklearn import cluster, ensemble, feature_extraction, linear_model, metrics, model_selection, neighbors, svm
        X = np.column_stack([k * 100, n % 2])
        a, b, c, d = model_selection.train_test_split(X, k, stratify=k, random_state=0)
        models = [linear_model.LogisticRegression(), svm.SVC(), neighbors.KNeighborsClassifier()]
        models += [ensemble.RandomForestClassifier(5, random_state=0), ensemble.HistGradientBoostingClassifier(max_iter=9)]
        print([model.fit(a, c).score(b, d) for model in models], metrics.confusion_matrix(k, k).trace())
        print(metrics.adjusted_rand_score(k, cluster.KMeans(3, random_state=0).fit_predict(X)), cluster.DBSCAN().fit_predict(X).max())
        print(model_selection.cross_val_score(models[0], X, k, cv=2), metrics.roc_auc_score(k > 0, k))
        print(feature_extraction.text.CountVectorizer().fit_transform(["aa bb aa"]).toarray().tolist())
    """,
    "matplotlib": """
        import matplotlib.pyplot as plt
        figure, axes = plt.subplots(2, 3)
        axes[0, 0].bar(np.arange(3), np.bincount(k))
        axes[0, 1].scatter(n, x, c=k, s=n)
        axes[0, 2].imshow(n.reshape(10, 12))
        axes[1, 0].contourf(n.reshape(10, 12))
        axes[1, 1].triplot(*points[:3].T, np.array([[0, 1, 2]]))
        print(axes[1, 2].hist(k, np.arange(4))[0], axes[1, 2].hexbin(n, k, gridsize=3).get_array().sum())
        print(axes[0, 0].bar([3, 4], [2 * 10**10, 1])[0].get_height())
        figure.canvas.draw()
        plt.close()
    """,
}
LIBRARY_DATA = """
n = np.arange(120)
k, x = n % 3, np.sin(n)
points = np.random.default_rng(0).random((30, 2))
"""
LIBRARY_OUTPUT = {
    "pandas": [
        "[[2340, 117], [2380, 118], [2420, 119]]",
        "7140",
        "4800 120 120 120",
        "[51, 69] 120",
        "['a', 'b'] [40, 40, 40]",
        "(120, 3) 465",
        "354.0 (120, 2) 6238072747940578789",
        "99 [48, 94, 95] (8, 4)",
    ],
    "scipy": [
        "7260 7140.0 14161",
        "20.5 40 0.0205",
        "180.0 3.8222",
        "120 [1770. 5370.] 40.0",
        "[[21], [10]] 9",
        "4 [2340. 2380. 2420.] [2 5]",
        "[2, 1, 0] 1.5",
        "3",
    ],
    "sklearn": ["[1.0, 1.0, 1.0, 1.0, 1.0] 120", "1.0 5", "[1. 1.] 1.0", "[[2, 1]]"],
    "matplotlib": ["[40. 40. 40.] 120.0", "20000000000"],
}


@pytest.fixture(scope="module")
def warm(tmp_path_factory):
    with Server(cwd=tmp_path_factory.mktemp("integers")) as server:
        client = server.stdio.initialize()
        code = "import array, io, pickle, numpy as np, pandas as pd\nbig = np.full(2, 2**30, np.int32)"
        code += "\npositions = pd.Index([0, 1]).get_indexer([1, 1]) * 2**30"
        client.ok(code, timeout_ms=TIMEOUT_MS)
        yield client


@pytest.mark.parametrize(("code", "expected"), EXACT.items(), ids=list(EXACT))
def test_default_integers_and_totals_have_64_bits(warm, code, expected):
    assert warm.ok(f"print(repr(({code})))").strip() == expected


@pytest.mark.parametrize(("code", "expected"), NARROW.items(), ids=list(NARROW))
def test_int32_that_was_asked_for_stays(warm, code, expected):
    assert warm.ok(f"print(repr(({code})))").strip() == expected


@pytest.mark.parametrize(("code", "expected"), INDICES.items(), ids=list(INDICES))
def test_indices_may_have_64_bits(warm, code, expected):
    assert warm.ok(f"print(repr(({code})))").strip() == expected


def test_an_index_too_large_for_32_bits_is_refused(warm):
    reply = warm.run("np.arange(3).take(np.array([2**32]))")
    assert reply.is_error
    assert "does not fit in 32 bits" in reply


@pytest.mark.parametrize(("code", "expected"), WRAPPING.items(), ids=list(WRAPPING))
def test_int32_that_was_asked_for_wraps(warm, code, expected):
    assert warm.ok(f"print(repr(({code})))").strip() == expected


@pytest.mark.parametrize("code", WIDENED)
def test_a_librarys_positions_are_computed_again_in_64_bits(warm, code):
    in_64_bits = code.replace("positions", "positions.astype(int)")
    assert warm.ok(f"print(repr({code}))") == warm.ok(f"print(repr({in_64_bits}))")


def test_compiled_loops_and_trial_casts_give_a_desktops_value_for_a_librarys_positions(warm):
    code = f"""
import numpy as np, pandas as pd
from scipy import ndimage, signal, sparse
p = pd.Index(range(4)).get_indexer(range(4)) + 2**30
q, k = p.reshape(2, 2), [0, 0, 1, 1]
result = {{call: np.asarray(eval(call)).tolist() for call in {ON_POSITIONS!r}}}"""
    assert differences(warm, code) == {}


def test_a_filter_refuses_to_clip_into_a_librarys_positions(warm):
    code = "from scipy import ndimage\nndimage.convolve(positions, [4], output=positions.copy())"
    assert "OverflowError" in warm.run(code, timeout_ms=TIMEOUT_MS)


def test_an_adapted_filter_can_be_pickled(warm):
    code = "from scipy import ndimage\npickle.loads(pickle.dumps(ndimage.convolve)) is ndimage.convolve"
    assert warm.ok(code, timeout_ms=TIMEOUT_MS) == "True"


def test_the_users_int32_passes_for_the_libraries(warm):
    code = """
import io, pickle, numpy as np, pandas as pd
from scipy import ndimage
nearest, file = np.zeros((1, 3), np.int32), io.BytesIO()
ndimage.distance_transform_cdt([0, 1, 1], return_indices=True, indices=nearest)
pd.DataFrame({"n": np.arange(2, dtype=np.int32)}).to_stata(file)
result = {
    "names": [str(np.int32), type(np.int32(1)).__name__, pickle.loads(pickle.dumps(np.int32)) is np.int32],
    "equal": [ndimage.label([1])[0].dtype.type == np.int32, np.int32 != np.int32, np.int32 == np.int64],
    "values": [nearest.tolist(), pd.read_stata(io.BytesIO(file.getvalue())).n.tolist()],
}"""
    assert differences(warm, code) == {}


@pytest.mark.parametrize("code", STORES)
def test_a_value_that_does_not_fit_in_a_librarys_positions_is_refused(warm, code):
    reply = warm.run(f"a, wide = positions.copy(), np.full(2, 2**40)\n{code}")
    assert reply.is_error
    assert "OverflowError" in reply


@pytest.mark.parametrize("length", [1, 20_000])
@pytest.mark.parametrize("code", ["a[index]", "a[index] = 1", "np.add.at(a, index, 1)"])
def test_an_index_beyond_32_bits_does_not_wrap(warm, code, length):
    reply = warm.run(f"a, index = np.zeros(3), np.zeros({length}, int)\nindex[-1] = 2**32\n{code}")
    assert re.search("IndexError|OverflowError", str(reply))


def test_a_loop_keeps_64_bits_once_the_interpreter_has_specialised_it(warm):
    code = "{str(a.dtype) for _ in range(500) for a in (np.arange(2), np.random.randint(2, size=2), big.cumsum())}"
    assert warm.ok(code) == "{'int64'}"


def test_imported_names_and_the_users_modules_have_64_bits(warm):
    source = "from numpy import *\nfrom numpy.random import randint\nkinds = arange(2).dtype, randint(2, size=1).dtype"
    code = f"open('mine.py', 'w').write({source!r})\nimport mine\nmine.kinds"
    assert "(dtype('int64'), dtype('int64'))" in warm.ok(code)


def test_libraries_have_64_bit_defaults_too(warm):
    library = "{a.dtype for a in (np.arange(2), np.asarray(1), np.ones(1, int), np.ones(1, bool).sum(), np.int_(1))}"
    reply = warm.ok(f"eval(compile({library!r}, '/lib/python3.14/site-packages/library.py', 'eval'))")
    assert reply == "{dtype('int64')}"


def test_numpys_functions_can_still_be_inspected_and_replaced(warm):
    code = """
import inspect
from unittest import mock
with mock.patch("numpy.arange", lambda n: "mocked"):
    print(np.arange(2))
print(np.arange(2).dtype, np.sum.__name__, list(inspect.signature(np.sum).parameters)[:2], hasattr(np.random, "no"))
print(pickle.loads(pickle.dumps(np)) is np)
"""
    assert warm.ok(code).splitlines() == ["mocked", "int64 sum ['a', 'axis'] False", "True"]


@pytest.mark.parametrize("cast", ["np.array([np.nan]).astype(int)", "np.array([3e12]).astype(np.int32)"])
def test_a_float_that_fits_no_integer_warns_at_the_users_line_in_every_cell(warm, cast):
    for _ in range(2):
        reply = warm.ok(f"pass\n{cast};")
        assert ">:2: RuntimeWarning: invalid value encountered in cast" in reply


def test_scipy_sums_sparse_arrays_in_64_bits_and_takes_64_bit_peaks(warm):
    code = """
from scipy import signal, sparse
sparse.csr_array([big, big]).sum(), signal.peak_prominences([0, 3, 1], np.array([1]))[0]
"""
    assert warm.ok(code, timeout_ms=TIMEOUT_MS) == "(np.int64(4294967296), array([2.]))"


def test_scipy_multiplies_lists_of_integers_in_64_bits(warm):
    code = """
from scipy import signal, sparse
for kind in (sparse.csr_array, sparse.coo_array):
    a = kind([[100_000]])
    print((a @ a).sum(), (a * a).sum(), np.sum(a @ [100_000]))
print(signal.convolve2d([[100_000]], [[100_000]]))
"""
    expected = ["10000000000 10000000000 10000000000"] * 2 + ["[[10000000000]]"]
    assert warm.ok(code, timeout_ms=TIMEOUT_MS).splitlines() == expected


def test_a_thread_can_give_way_inside_a_failing_or_repeated_call(warm):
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
    assert warm.ok(code).strip() == "4294967296 4294967296"


def test_compiled_routines_take_64_bit_indices_and_keep_the_default_that_they_were_built_for(warm):
    code = """
from scipy import signal, special, stats
from sklearn.utils.random import sample_without_replacement
known = np.array([2.0, 5.0]), np.array([0, 0]), np.array([2, 6])
print(signal.peak_widths([0, 3, 1, 5, 1, 2, 0], np.array([1, 3]), prominence_data=known)[0].round(2))
print(special.eval_hermite(np.arange(3), 2), stats.somersd([1, 2, 3, 3], [1, 3, 2, 2]).statistic)
print(sample_without_replacement(1000, 3, random_state=0))
"""
    assert warm.ok(code, timeout_ms=TIMEOUT_MS).splitlines() == ["[0.83 1.25]", "[ 1.  4. 14.] 0.2", "[684 559 629]"]


def test_numpy_can_be_reloaded(warm):
    assert not warm.manage("fork", name="reloaded").is_error
    assert "4999950000" in warm.ok("import importlib\nimportlib.reload(np).arange(100_000).sum()", session="reloaded")


def test_a_forked_session_still_widens(warm):
    assert not warm.manage("fork", name="copy").is_error
    assert "4294967296" in warm.ok("positions * 4", session="copy")


def test_sys_maxsize_is_noted_for_the_users_code_only(warm):
    assert "sys.maxsize is only 2**31 - 1" in warm.ok("import sys\nbest = sys.maxsize")
    assert "sys.maxsize is only 2**31 - 1" in warm.ok("from sys import maxsize")
    assert "maxsize" not in warm.ok("import csv\ncsv.field_size_limit(sys.maxsize)")
    assert warm.ok("import platform\nplatform.architecture()[0], 'maxsize' in dir(sys), best") == (
        "('32bit', True, 2147483647)"
    )


@pytest.mark.parametrize("library", LIBRARY_WORK)
def test_libraries_take_the_users_arrays_without_a_false_note(warm, library):
    reply = warm.ok(LIBRARY_DATA + textwrap.dedent(LIBRARY_WORK[library]), timeout_ms=TIMEOUT_MS)
    assert reply.splitlines() == LIBRARY_OUTPUT[library]


def test_an_override_knows_numpys_functions_by_identity(serve):
    code = """
        import numpy as np
        class Wrapper:
            def __array_function__(self, function, types, args, kwargs):
                return function is np.sum, function is getattr(np, function.__name__), np.arange(3).dtype.name
        np.sum(Wrapper())"""
    client = serve().stdio.initialize()
    assert client.ok(textwrap.dedent(code), timeout_ms=TIMEOUT_MS) == "(True, True, 'int64')"
