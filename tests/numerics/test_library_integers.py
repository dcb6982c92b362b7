"""Lists of large Python integers give a desktop's value in scipy, scikit-learn and pandas, or else an error.

Each call is made here and in native CPython with the same versions, on lists drawn from a seed.
"""

import math
import os
import random

import pytest
from harness import Server
from harness.native import in_sandbox, natively
from harness.packages import SOURCE

SEED = int(os.environ.get("SEED", 26))
# The squares of the first overflow 32 bits, and the sums of the second. The third do not fit at all.
MAGNITUDES = [10**5, 2 * 10**9, 10**11]

PRELUDE = """
import warnings
import numpy as np, pandas as pd
from scipy import cluster, fft, integrate, interpolate, linalg, ndimage, optimize, signal, sparse, special, stats
from scipy.spatial import ConvexHull, KDTree, distance
from sklearn import cluster as clustering, decomposition, feature_extraction, feature_selection, linear_model
from sklearn import metrics, naive_bayes, neighbors, preprocessing, tree
warnings.simplefilter("ignore")

def numbers(value):
    if isinstance(value, (tuple, list)):
        return [number for item in value for number in numbers(item)]
    array = value.toarray() if sparse.issparse(value) else np.asarray(value)
    return numbers([array.real, array.imag]) if array.dtype.kind == "c" else array.ravel().tolist()

def attempt(source, data):
    try:
        return numbers(eval(source, globals() | data))
    except Exception as error:
        return repr(error)
"""

# `a` and `b` are lists, `m` is a square table, `t` one of 2 by 2, `k` holds labels, and `x` < `y` are single integers.
CALLS = """
distance.cosine(a, b)
distance.euclidean(a, b)
distance.sqeuclidean(a, b)
distance.cityblock(a, b)
distance.correlation(a, b)
distance.braycurtis(a, b)
distance.canberra(a, b)
distance.minkowski(a, b, 3)
distance.jensenshannon(a, b)
distance.mahalanobis(m[0], m[1], m)
distance.cdist(m, m)
KDTree(m).query(m, 2)
ConvexHull(list(zip(a, b))).volume
cluster.hierarchy.linkage(m)
stats.beta(x, y).stats("mvsk")
stats.randint(0, y).var()
stats.randint(0, y).rvs(3, random_state=0)
stats.binom(y, 0.3).std()
stats.binom(y, 0.3).rvs(3, random_state=0)
stats.poisson(y).rvs(3, random_state=0)
stats.nbinom(5, 1 / y).rvs(3, random_state=0)
stats.geom(1 / y).rvs(3, random_state=0)
stats.zipf(1.1).rvs(30, random_state=x % 99)
stats.multinomial(y, [0.5, 0.5]).rvs(random_state=0)
stats.hypergeom(x + y, x, y).stats()
stats.betabinom(10, x, y).var()
stats.f(x, y).var()
stats.uniform(x, y).var()
stats.norm(x, y).var()
stats.describe(a)
stats.gmean(a)
stats.hmean(a)
stats.pmean(a, 2)
stats.moment(a, 3)
stats.kstat(a, 2)
stats.zscore(a)
stats.trim_mean(a, 0.2)
stats.iqr(a)
stats.entropy(a, b)
stats.pearsonr(a, b)
stats.spearmanr(a, b)
stats.linregress(a, b)
stats.theilslopes(a, b)
stats.ttest_ind(a, b)
stats.ttest_rel(a, b)
stats.ttest_ind_from_stats(x, 1000, x, y, 1000, y)
stats.f_oneway(a, b)
stats.wilcoxon(a, b)
stats.chisquare(a)
stats.chi2_contingency(t)
stats.contingency.association(t)
stats.contingency.relative_risk(x, x + y, y, x + y).relative_risk
stats.contingency.odds_ratio(t, kind="sample").statistic
stats.wasserstein_distance(a, b, b, a)
stats.binned_statistic(k, a, "sum", 2).statistic
special.comb(a, 2)
special.eval_hermite([1, 2], x)
special.logsumexp(k, b=a)
integrate.trapezoid(a, b)
integrate.cumulative_trapezoid(a, b)
integrate.simpson(a, x=sorted(b))
interpolate.interp1d(sorted(a), b)(sorted(a)[2] + 1)
interpolate.CubicSpline(sorted(a), b)(sorted(a)[2] + 1)
linalg.norm(a)
linalg.det(m)
linalg.khatri_rao(m, m)
linalg.solve(m, m[0][::-1])
fft.fft(a)
optimize.linear_sum_assignment(m)
signal.convolve(a, k)
signal.correlate(k, a)
signal.convolve2d(m, [[1, 2], [3, 4]])
signal.lfilter([1, 1], [1.0], a)
signal.detrend(a)
signal.peak_widths(a, p := signal.find_peaks(a)[0].astype(int), prominence_data=(lambda h, l, r: (h, l.astype(int), r.astype(int)))(*signal.peak_prominences(a, p)))
ndimage.convolve(a, [1, 2, 1])
ndimage.sobel(m)
ndimage.laplace(m)
ndimage.sum_labels(a, k, [0, 1])
ndimage.center_of_mass(np.array(m))
sparse.csr_matrix((a, (k, k)))
sparse.coo_array((a, (k, k))).toarray()
sparse.csr_array(m) @ [9, 9, 9]
sparse.csr_array(m).sum(0)
sparse.csr_array(m) * 1000
sparse.kron(m, [[1000]])
sparse.diags_array(a, dtype=None).trace()
metrics.mean_squared_error(a, b)
metrics.mean_absolute_error(a, b)
metrics.r2_score(a, b)
metrics.max_error(a, [-each for each in b])
metrics.auc(sorted(a), b)
metrics.confusion_matrix(k, k[::-1], sample_weight=a)
metrics.accuracy_score(k, sorted(k), sample_weight=a)
metrics.f1_score(k, sorted(k), sample_weight=a)
metrics.matthews_corrcoef(k, sorted(k), sample_weight=a)
metrics.cohen_kappa_score(k, sorted(k), sample_weight=a)
metrics.roc_auc_score(k, b, sample_weight=a)
metrics.mutual_info_score(None, None, contingency=t)
metrics.pairwise.cosine_similarity(m)
metrics.pairwise.linear_kernel(m)
metrics.pairwise_distances(m, metric="manhattan")
preprocessing.PolynomialFeatures().fit_transform(m)
preprocessing.StandardScaler().fit_transform(m)
preprocessing.MinMaxScaler().fit_transform(m)
preprocessing.normalize(m)
preprocessing.LabelEncoder().fit_transform(a)
feature_extraction.text.TfidfTransformer().fit_transform(m)
feature_selection.chi2(m, [0, 1, 0])
feature_selection.f_classif(list(zip(a, b)), k)
linear_model.LinearRegression().fit([[each] for each in a], b).coef_
naive_bayes.MultinomialNB().fit(m, [0, 1, 0]).feature_count_
neighbors.KNeighborsRegressor(2).fit(m, a[:3]).predict(m)
tree.DecisionTreeRegressor(random_state=0).fit(m, a[:3]).predict(m)
decomposition.PCA(1).fit(m).explained_variance_
clustering.KMeans(2, random_state=0).fit(list(zip(a, b))).inertia_
pd.Series(a).cumsum()
pd.Series(a).var()
pd.Series(a).dot(k)
pd.Series(k).mul(a) * 1000
pd.Series(a).groupby(k).sum()
pd.Series(k).groupby(a).sum().index * 1000
pd.Series(a).rolling(2).sum()[1:]
pd.Series(a).clip(b).sum()
pd.Series(k).where([False] * len(k), a).sum()
pd.DataFrame(m).sum(axis=1)
pd.DataFrame(m).cov()
pd.DataFrame(m).diff()[1:]
pd.DataFrame(m) @ [9, 9, 9]
pd.DataFrame({"a": a, "k": k}).pivot_table("a", "k", aggfunc="sum")
pd.crosstab(k, k, a, aggfunc="sum").fillna(0)
pd.cut(a, 3, retbins=True)[1]
pd.qcut(a, 2, retbins=True)[1]
pd.to_numeric(a, downcast="integer")
pd.to_timedelta(a, "ms").sum().total_seconds()
pd.factorize(np.array(a))[0] * y
pd.Index(a).get_indexer(a) * y
pd.array(a).sum()
pd.arrays.SparseArray(a).sum()
pd.IntervalIndex.from_breaks(sorted(a)).mid
""".strip().splitlines()  # noqa: E501


def draw_data(rng, magnitude):
    def integers(count):
        return rng.sample(range(magnitude // 2, magnitude), count)

    x, y = sorted(integers(2))
    tables = {"m": [integers(3) for _ in range(3)], "t": [integers(2) for _ in range(2)]}
    return {"a": integers(8), "b": integers(8), "k": rng.sample([0, 1] * 4, 8), "x": x, "y": y, **tables}


def is_same(native, here):
    if isinstance(native, int) or isinstance(here, int):
        return native == here
    return math.isclose(native, here, rel_tol=1e-6, abs_tol=1e-9) or (math.isnan(native) and math.isnan(here))


def are_same(native, here):
    return isinstance(native, list) and len(native) == len(here) and all(map(is_same, native, here))


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    """By call, a pair of results for each magnitude: the native one, and the sandbox's. An error is a string."""
    rng = random.Random(SEED)
    data = [draw_data(rng, magnitude) for magnitude in MAGNITUDES]
    # After `pass`, the server does not make the same imports again for a template that no other test would use.
    code = f"pass{PRELUDE}\nresult = {{call: [attempt(call, each) for each in {data!r}] for call in {CALLS!r}}}"
    with Server("--no-warm-up", *SOURCE, cwd=tmp_path_factory.mktemp("libraries")) as server:
        native, here = natively(code), in_sandbox(server.stdio.initialize(), code)
    return {call: list(zip(native[call], here[call], strict=True)) for call in CALLS}


@pytest.mark.parametrize("call", CALLS)
def test_large_integers_give_a_desktops_value_or_an_error(outcomes, call):
    values = [(native, here) for native, here in outcomes[call] if not isinstance(here, str)]
    assert values, outcomes[call]
    for native, here in values:
        assert are_same(native, here), (native, here)
