"""scipy, scikit-learn, pandas and matplotlib work with the 64-bit integers that numpy gives the user's code.

Each expected text is what the same versions print on x86-64 Linux.
"""

# The cases keep their long lines.
# ruff: noqa: E501

import textwrap

import pytest
from harness.native import differences

TIMEOUT_MS = 240_000

# `p` is a library's array of `intp`, `q` has its values in a square, and `k` holds pairs of labels.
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


def test_compiled_loops_and_trial_casts_give_a_desktops_value_for_a_librarys_positions(arrays):
    code = f"""
import numpy as np, pandas as pd
from scipy import ndimage, signal, sparse
p = pd.Index(range(4)).get_indexer(range(4)) + 2**30
q, k = p.reshape(2, 2), [0, 0, 1, 1]
result = {{call: np.asarray(eval(call)).tolist() for call in {ON_POSITIONS!r}}}"""
    assert differences(arrays, code) == {}


def test_a_filter_refuses_to_clip_into_a_librarys_positions(arrays):
    code = "from scipy import ndimage\nndimage.convolve(positions, [4], output=positions.copy())"
    assert "OverflowError" in arrays.run(code, timeout_ms=TIMEOUT_MS)


def test_an_adapted_filter_can_be_pickled(arrays):
    code = "from scipy import ndimage\npickle.loads(pickle.dumps(ndimage.convolve)) is ndimage.convolve"
    assert arrays.ok(code, timeout_ms=TIMEOUT_MS) == "True"


def test_the_users_int32_passes_for_the_libraries(arrays):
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
    assert differences(arrays, code) == {}


def test_scipy_sums_sparse_arrays_in_64_bits_and_takes_64_bit_peaks(arrays):
    code = """
from scipy import signal, sparse
sparse.csr_array([big, big]).sum(), signal.peak_prominences([0, 3, 1], np.array([1]))[0]
"""
    assert arrays.ok(code, timeout_ms=TIMEOUT_MS) == "(np.int64(4294967296), array([2.]))"


def test_scipy_multiplies_lists_of_integers_in_64_bits(arrays):
    code = """
from scipy import signal, sparse
for kind in (sparse.csr_array, sparse.coo_array):
    a = kind([[100_000]])
    print((a @ a).sum(), (a * a).sum(), np.sum(a @ [100_000]))
print(signal.convolve2d([[100_000]], [[100_000]]))
"""
    expected = ["10000000000 10000000000 10000000000"] * 2 + ["[[10000000000]]"]
    assert arrays.ok(code, timeout_ms=TIMEOUT_MS).splitlines() == expected


def test_compiled_routines_take_64_bit_indices_and_keep_the_default_that_they_were_built_for(arrays):
    code = """
from scipy import signal, special, stats
from sklearn.utils.random import sample_without_replacement
known = np.array([2.0, 5.0]), np.array([0, 0]), np.array([2, 6])
print(signal.peak_widths([0, 3, 1, 5, 1, 2, 0], np.array([1, 3]), prominence_data=known)[0].round(2))
print(special.eval_hermite(np.arange(3), 2), stats.somersd([1, 2, 3, 3], [1, 3, 2, 2]).statistic)
print(sample_without_replacement(1000, 3, random_state=0))
"""
    assert arrays.ok(code, timeout_ms=TIMEOUT_MS).splitlines() == ["[0.83 1.25]", "[ 1.  4. 14.] 0.2", "[684 559 629]"]


@pytest.mark.parametrize("library", LIBRARY_WORK)
def test_libraries_take_the_users_arrays_without_a_false_note(arrays, library):
    reply = arrays.ok(LIBRARY_DATA + textwrap.dedent(LIBRARY_WORK[library]), timeout_ms=TIMEOUT_MS)
    assert reply.splitlines() == LIBRARY_OUTPUT[library]
