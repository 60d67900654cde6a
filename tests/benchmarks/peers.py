"""Benchmarks against other implementations (peers): complete public calls, at default settings."""

import shutil
import subprocess
import tempfile
from contextlib import suppress
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import ot
import pandas as pd
from scipy.optimize import isotonic_regression, minimize, quadratic_assignment
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn import manifold

import jofc
from jofc import experiments
from jofc._numerics.threads import limit_blas_threads
from tests import dense
from tests.benchmarks.inputs import FAMILIES, make_conditions, make_matrix
from tests.benchmarks.timing import Timing, compare_calls, make_row, time_call

PUBLISHED_WEIGHTS = pd.read_csv(Path(__file__).parents[2] / "data/published_auc.csv").w.tolist()
N_SELECTION_FOLDS = 5  # of MatchTest's cross-validation

# Takes the paths of a matrix and of an initial configuration. After a warm-up fit, it prints the
# elapsed seconds and then the coordinates.
MONO_MDS_SCRIPT = """
files <- commandArgs(TRUE)
start <- matrix(scan(files[2], quiet = TRUE), ncol = 2, byrow = TRUE)
D <- as.dist(matrix(readBin(files[1], "double", nrow(start)^2), nrow(start)))
invisible(vegan::monoMDS(dist(matrix(runif(40), 20))))
cat(system.time(fit <- vegan::monoMDS(D, start))[["elapsed"]], t(fit$points))
"""


class ShuffledMatrices(NamedTuple):
    """Two matrices over the same objects in different orders."""

    Ds: list[np.ndarray]
    true_partners: np.ndarray  # for each row of Ds[0], the index of the same object in Ds[1]


def compute_normalized_stress(D, points):
    """Return the raw stress of ``points``, divided by the sum of the squared dissimilarities."""
    dissimilarities = squareform(D, checks=False)
    return ((pdist(points) - dissimilarities) ** 2).sum() / (dissimilarities**2).sum()


def compute_kruskal_stress(D, points):
    """Return Kruskal's stress-1 of ``points``, with the primary approach to ties."""
    distances = pdist(points)
    distances = distances[np.lexsort((distances, squareform(D, checks=False)))]
    disparities = isotonic_regression(distances).x
    return np.linalg.norm(distances - disparities) / np.linalg.norm(distances)


def fit_jofc_mds(D, d=2, **options):
    """Return the embedding of ``D`` in d dimensions by jofc's MDS."""
    return jofc.MDS(d, **options).fit_transform(D)


def make_sklearn_mds(d=2, **options):
    """Return scikit-learn's MDS in d dimensions, with a single, classical initialisation."""
    return manifold.MDS(d, metric="precomputed", init="classical_mds", n_init=1, **options)


def fit_sklearn_mds(D, d=2, **options):
    """Return the embedding of ``D`` in d dimensions by scikit-learn's MDS."""
    return make_sklearn_mds(d, **options).fit_transform(D)


def compare_fits(fit_jofc, fit_peer, compute_stress, sizes, dimensions=(2,), families=FAMILIES):
    """Yield a row for each size, family and dimension, comparing two functions ``fit(D, d)``."""
    for n, family in product(sizes, families):
        D = make_matrix(family, n)
        for d in dimensions:
            yield compare_calls(
                partial(fit_jofc, D, d),
                partial(fit_peer, D, d),
                partial(compute_stress, D),
                family=family,
                n=n,
                d=d,
            )


def benchmark_mds(sizes=(300, 500, 1000, 2000, 4000)):
    """Compare metric MDS with scikit-learn's."""
    return compare_fits(
        fit_jofc_mds, fit_sklearn_mds, compute_normalized_stress, sizes, dimensions=(2, 5, 10)
    )


def benchmark_cold_cache(n=400):
    """Compare metric MDS with scikit-learn's, with calls 0.25 s apart as in interactive use."""
    for family, d in product(FAMILIES, (2, 5, 10)):
        D = make_matrix(family, n, seed=1)
        timing = time_call(partial(fit_jofc_mds, D, d), time_budget=0.5, delay=0.25)
        run_peer = partial(make_sklearn_mds(d).fit_transform, D)
        peer_timing = time_call(run_peer, time_budget=0.5, delay=0.25)
        yield make_row(timing, peer_timing, family=family, n=n, d=d)


def benchmark_s_gd2(sizes=(1000, 2000)):
    """Compare metric MDS with the stochastic gradient descent of s_gd2."""
    from s_gd2 import mds_direct

    def fit_s_gd2(D, d):
        """Return s_gd2's embedding of ``D``, which is always two-dimensional."""
        return mds_direct(len(D), squareform(D, checks=False), random_seed=0)

    return compare_fits(fit_jofc_mds, fit_s_gd2, compute_normalized_stress, sizes)


def benchmark_classical_mds(sizes=(1500, 2500)):
    """Compare classical MDS with scikit-learn's."""
    return compare_fits(
        lambda D, d: jofc.ClassicalMDS(d).fit_transform(D),
        lambda D, d: manifold.ClassicalMDS(d, metric="precomputed").fit_transform(D),
        compute_normalized_stress,
        sizes,
        dimensions=(2, 10),
    )


def benchmark_ordinal_mds(small_n=300, large_n=1500):
    """Compare ordinal MDS with scikit-learn's."""
    fit_jofc = partial(fit_jofc_mds, level="ordinal")
    fit_peer = partial(fit_sklearn_mds, metric_mds=False)
    compare = partial(compare_fits, fit_jofc, fit_peer, compute_kruskal_stress)
    yield from compare(sizes=[small_n])
    yield from compare(sizes=[large_n], families=["gaussian", "graph", "roll"])


def is_vegan_installed():
    """Return whether Rscript is on the PATH and can load the package vegan."""
    if not shutil.which("Rscript"):
        return False
    return subprocess.run(["Rscript", "-e", "library(vegan)"], capture_output=True).returncode == 0


def time_mono_mds(D, initial_points):
    """Run R's monoMDS on ``D`` from ``initial_points``, and return the Timing that R reports."""
    with tempfile.TemporaryDirectory() as directory:
        script_path = Path(directory, "fit.R")
        matrix_path = Path(directory, "D")
        points_path = Path(directory, "start")
        script_path.write_text(MONO_MDS_SCRIPT)
        D.tofile(matrix_path)
        np.savetxt(points_path, initial_points)
        command = ["Rscript", script_path, matrix_path, points_path]
        output = subprocess.check_output(command, text=True)
    seconds, *coordinates = map(float, output.split())
    return Timing(seconds, np.reshape(coordinates, initial_points.shape))


def benchmark_vegan(sizes=(500, 1000), large_n=2000):
    """Compare ordinal MDS with R's monoMDS from the same start, if vegan is installed."""
    if not is_vegan_installed():
        return
    for n, family in [*product(sizes, FAMILIES), (large_n, "gaussian"), (large_n, "roll")]:
        D = make_matrix(family, n)
        initial_points = jofc.ClassicalMDS().fit_transform(D)
        timing = time_call(partial(fit_jofc_mds, D, level="ordinal", init=initial_points))
        peer_timing = time_mono_mds(D, initial_points)
        compute_stress = partial(compute_kruskal_stress, D)
        yield make_row(timing, peer_timing, compute_stress, family=family, n=n, d=2)


def benchmark_interval_mds(n=2000):
    """Compare interval MDS with jofc's absolute MDS, as the peer."""
    for family in FAMILIES:
        D = make_matrix(family, n)
        fit_interval = partial(fit_jofc_mds, D, level="interval")
        fit_absolute = partial(fit_jofc_mds, D)
        yield compare_calls(fit_interval, fit_absolute, family=family, n=n, d=2)


def compute_omnibus_stress(M, W, Xs):
    """Return the stress of configurations ``Xs`` for the omnibus matrix M with weights W."""
    return dense.compute_stress(np.vstack(Xs), M, W)


def benchmark_jofc(n=1000):
    """Compare JOFC with the dense reference implementation."""
    d = 2
    w = n / (n + 12)  # JOFC's default
    for K in (2, 4):
        Ds = make_conditions(n, K)
        M, W = dense.build_omnibus(Ds, w)
        yield compare_calls(
            partial(jofc.JOFC(d).fit_transform, Ds),
            partial(dense.fit, Ds, d, w),
            partial(compute_omnibus_stress, M, W),
            family=f"K = {K}",
            n=n,
            d=d,
        )


def run_jofc_replicate(seed):
    """Return JOFC's mean AUC over PUBLISHED_WEIGHTS in one replicate of the paper's simulation."""
    table = experiments.weight_study(np.random.default_rng(seed), PUBLISHED_WEIGHTS)
    return table.dropna().auc.mean()


def run_dense_replicate(seed):
    """Return the result of ``run_jofc_replicate`` by the dense reference implementation."""
    sample = experiments.gaussian(random_state=seed)
    aucs = []
    for w in PUBLISHED_WEIGHTS:
        Xs = dense.fit(sample.train, 2, w)
        matched = dense.place(Xs, sample.train, sample.matched, w, among=sample.among_matched)
        unmatched = dense.place(Xs, sample.train, sample.unmatched, w, among=sample.among_unmatched)
        null = np.linalg.norm(matched[0] - matched[1], axis=1)
        alternative = np.linalg.norm(unmatched[0] - unmatched[1], axis=1)
        aucs.append(jofc.auc(null, alternative))
    return np.mean(aucs)


def benchmark_replicate():
    """Compare one simulation replicate with the dense reference. "stress" is 1 - mean AUC.

    The runner limits this benchmark to one thread.
    """
    for seed in range(2):
        yield compare_calls(
            partial(run_jofc_replicate, seed),
            partial(run_dense_replicate, seed),
            lambda mean_auc: 1 - mean_auc,
            family=f"seed {seed}",
            n=150,
            d=2,
        )


def transform_with_scipy(X, D, R):
    """Embed each row of R by L-BFGS-B, given the configuration X that was fitted to D."""

    def compute_stress_and_gradient(point, dissimilarities):
        """Return the raw stress of ``point`` against X, and its gradient."""
        differences = point - X
        distances = np.sqrt(np.einsum("ij,ij->i", differences, differences))
        residuals = distances - dissimilarities
        return residuals @ residuals, 2 * (residuals / distances) @ differences

    initial_points = ((D**2).mean(axis=0) - R**2) @ np.linalg.pinv(X).T / 2
    solve = partial(minimize, compute_stress_and_gradient, jac=True, method="L-BFGS-B")
    with limit_blas_threads():  # BLAS threads only slow these small problems down
        points = [solve(start, args=(row,)).x for start, row in zip(initial_points, R, strict=True)]
    return np.array(points)


def compute_out_of_sample_stress(X, R, new_points):
    """Return the normalised stress of ``new_points``, whose dissimilarities to X are R."""
    return ((cdist(new_points, X) - R) ** 2).sum() / (R**2).sum()


def benchmark_transform(n_new=10_000):
    """Compare the out-of-sample embedding of ``n_new`` objects with SciPy's ``minimize``."""
    for family, (n, d) in product(("gaussian", "roll"), ((150, 2), (500, 2), (500, 5))):
        full_matrix = make_matrix(family, n_new + n)
        D = full_matrix[:n, :n].copy()
        R = full_matrix[n:, :n].copy()
        model = jofc.MDS(d).fit(D)
        yield compare_calls(
            partial(model.transform, R),
            partial(transform_with_scipy, model.embedding_, D, R),
            partial(compute_out_of_sample_stress, model.embedding_, R),
            family=family,
            n=n,
            d=d,
        )


def benchmark_weighted_mds(sizes=(300, 2000)):
    """Compare MDS with weights, and with 20% missing pairs, with unweighted MDS as the peer."""
    for n, family in product(sizes, FAMILIES):
        D = make_matrix(family, n)
        uniform_variates = squareform(np.random.default_rng(0).random(n * (n - 1) // 2))
        incomplete_D = np.where(uniform_variates > 0.8, np.nan, D)
        fit_unweighted = partial(jofc.MDS().fit, D)
        fit_weighted = partial(fit_unweighted, weights=0.5 + uniform_variates)
        fit_incomplete = partial(jofc.MDS().fit, incomplete_D)
        yield compare_calls(fit_weighted, fit_unweighted, family=f"{family}, weights", n=n, d=2)
        yield compare_calls(fit_incomplete, fit_unweighted, family=f"{family}, missing", n=n, d=2)


def benchmark_csv_reading(n=5000):
    """Compare ``read_dissimilarity`` with pandas' ``read_csv``."""
    labels = [f"object {i}" for i in range(n)]
    D = pd.DataFrame(make_matrix("gaussian", n), index=labels, columns=labels)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "D.csv")
        for family, float_format in (("all digits", None), ("4 decimals", "%.4f")):
            D.to_csv(path, float_format=float_format)
            read_with_jofc = partial(jofc.read_dissimilarity, path)
            read_with_pandas = partial(pd.read_csv, path, index_col=0)
            yield compare_calls(read_with_jofc, read_with_pandas, family=family, n=n)


def fit_sklearn_folds(Ds):
    """Fit scikit-learn's MDS once for each condition and fold of a match test."""
    return [fit_sklearn_mds(D) for _ in range(N_SELECTION_FOLDS) for D in Ds]


def benchmark_match_test(sizes=(40, 150, 500)):
    """Compare ``MatchTest.fit`` with one scikit-learn fit for each condition and fold."""
    digits = experiments.load_digits()
    settings = {"gaussian": experiments.gaussian, "digits": partial(experiments.split, digits)}
    for n, (family, draw_sample) in product(sizes, settings.items()):
        Ds = draw_sample(n, 2, random_state=0).train
        run_jofc = partial(jofc.MatchTest().fit, Ds)
        yield compare_calls(run_jofc, partial(fit_sklearn_folds, Ds), family=family, n=n)


def shuffle_matrices(Ds, n_known):
    """Shuffle two matrices separately, except that their first ``n_known`` rows correspond."""
    rng = np.random.default_rng(0)
    first_order = rng.permutation(len(Ds[0]))
    second_order = np.r_[first_order[:n_known], rng.permutation(first_order[n_known:])]
    D1 = Ds[0][np.ix_(first_order, first_order)]
    D2 = Ds[1][np.ix_(second_order, second_order)]
    return ShuffledMatrices([D1, D2], true_partners=np.argsort(second_order)[first_order])


def to_adjacency_matrices(Ds):
    """Return the adjacency matrix of each matrix of path lengths."""
    return [(D == 1).astype(float) for D in Ds]


def pair_with_jofc(Ds, known_pairs):
    """Return the partners that Pairing assigns to the objects outside ``known_pairs``."""
    return jofc.Pairing().fit(Ds, known=known_pairs).partners_.partner


def pair_with_scipy(matrices, known_pairs):
    """Return the partners that SciPy assigns to the objects after the leading ``known_pairs``."""
    options = {"maximize": True, "partial_match": known_pairs}
    return quadratic_assignment(*matrices, options=options).col_ind[len(known_pairs) :]


def pair_with_pot(Ds):
    """Return each object's partner of largest mass in POT's Gromov-Wasserstein transport plan."""
    normalized_Ds = [D / D.mean() for D in Ds]
    return ot.gromov_wasserstein(*normalized_Ds).argmax(axis=1)


def compute_error_rate(true_partners, predicted_partners):
    """Return the fraction of ``predicted_partners`` that are wrong."""
    return np.mean(np.asarray(predicted_partners) != true_partners)


def benchmark_seeded_pairing(n_digits=1000):
    """Compare Pairing with SciPy's seeded graph matching. "stress" is the error rate."""
    cases = [("digits", [D[:n_digits, :n_digits] for D in experiments.load_digits()], 50)]
    with suppress(experiments.DataUnavailable):
        wikipedia = experiments.load_wikipedia()
        cases += [("wikipedia", wikipedia, 50), ("wikipedia", wikipedia, 500)]
    for dataset_name, original_Ds, n_known in cases:
        Ds, true_partners = shuffle_matrices(original_Ds, n_known)
        known_pairs = np.c_[:n_known, :n_known]
        scipy_matrices = to_adjacency_matrices(Ds) if dataset_name == "wikipedia" else Ds
        yield compare_calls(
            partial(pair_with_jofc, Ds, known_pairs),
            partial(pair_with_scipy, scipy_matrices, known_pairs),
            partial(compute_error_rate, true_partners[n_known:]),
            family=f"{dataset_name}, {n_known} known",
            n=len(true_partners),
        )


def benchmark_unseeded_pairing():
    """Compare Pairing without known pairs with SciPy and POT. "stress" is the error rate."""
    try:
        wikipedia = experiments.load_wikipedia()
    except experiments.DataUnavailable:
        return
    Ds, true_partners = shuffle_matrices(wikipedia, n_known=0)
    no_pairs = np.empty((0, 2), dtype=int)
    peer_functions = {
        "SciPy": partial(pair_with_scipy, to_adjacency_matrices(Ds), no_pairs),
        "POT": partial(pair_with_pot, Ds),
    }
    compute_error = partial(compute_error_rate, true_partners)
    timing = time_call(partial(pair_with_jofc, Ds, known_pairs=[]), warm_up=False)
    for family, run_peer in peer_functions.items():
        peer_timing = time_call(run_peer, warm_up=False)
        yield make_row(timing, peer_timing, compute_error, family=family, n=len(true_partners))


# The keys are the values of the column "benchmark" in data/benchmarks.csv.
BENCHMARKS = {
    "mds": benchmark_mds,
    "s_gd2": benchmark_s_gd2,
    "classical": benchmark_classical_mds,
    "ordinal": benchmark_ordinal_mds,
    "joint": benchmark_jofc,
    "replicate": benchmark_replicate,
    "placement": benchmark_transform,
    "weighted": benchmark_weighted_mds,
    "vegan": benchmark_vegan,
    "interval": benchmark_interval_mds,
    "reading": benchmark_csv_reading,
    "match_test": benchmark_match_test,
    "pairing": benchmark_seeded_pairing,
    "paused": benchmark_cold_cache,
    "unseeded": benchmark_unseeded_pairing,
}
