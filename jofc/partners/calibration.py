"""Convert the runs' scores to probabilities, calibrated on the hidden pairs and the decoys."""

from typing import NamedTuple

import numpy as np
from scipy.special import logit

from jofc._numerics.threads import starmap_threads
from jofc.partners.candidates import Candidates, find_candidates
from jofc.partners.decoys import (
    PRIOR_PARTNERED_ROWS,
    PRIOR_UNPARTNERED_ROWS,
    RowLayout,
    compute_row_features,
    estimate_partnered_fraction,
)
from jofc.partners.replicates import share_probabilities
from jofc.partners.run_posterior import MIN_SAMPLED_PROBABILITY, RunPosterior, sample_run
from jofc.partners.scores import apply_csls
from jofc.partners.softassign import Run
from jofc.probability.calibration import Calibration

N_HISTOGRAM_BINS = 1000  # which summarise the scores of the false pairs for Platt scaling
SHRINKAGE_PSEUDO_COUNT = 2  # with h hidden pairs in all, log ratios are scaled by h / (h + this)
ERROR_PSEUDO_COUNT = 0.4  # h hidden pairs cannot show an error rate below this / (h + 1)
MIN_TOTAL_SWEEPS = 1500  # of the sampler, in all runs together
MIN_TOTAL_STEPS = 2_000_000  # sweeps times rows
FLOAT32_MARGIN = 1e-6  # keeps rounding from lifting a sum of probabilities above 1


class Posterior(NamedTuple):
    """The calibrated results of all runs, for the pairs of unknown objects."""

    probabilities: np.ndarray
    log_ratios: np.ndarray  # the mean over the runs; it ranks pairs of equal probability
    recovered: float  # the fraction of the hidden rows whose most probable partner is the true one


def compute_posterior(runs: list[Run], close_pairs: list[np.ndarray]) -> Posterior:
    """Return the probability of each pair of unknown objects. It overwrites the runs' ``log_odds``.

    ``close_pairs`` holds the possible replicates of each collection.
    """
    layout = runs[0].layout
    n_hidden_objects = len(np.unique([run.rows[layout.hidden] for run in runs]))
    tables = [run.log_odds for run in runs]
    candidates = starmap_threads(_find_csls_candidates, [(table,) for table in tables])
    features = np.array([compute_row_features(run_candidates) for run_candidates in candidates])
    fraction = estimate_partnered_fraction(features, layout).fraction

    calibration = _fit_calibration(tables, layout, fraction, n_hidden_objects)
    for scores in [*tables, *(run_candidates.values for run_candidates in candidates)]:
        scores *= -calibration.slope
        scores += calibration.intercept
    posteriors = _sample_runs(tables, candidates, layout, fraction)

    maxima = np.array([posterior.probabilities.max(axis=1) for posterior in posteriors])
    maxima = maxima.clip(MIN_SAMPLED_PROBABILITY, 1 - MIN_SAMPLED_PROBABILITY)
    estimate = estimate_partnered_fraction(np.dstack([features, logit(maxima)]), layout)
    error_floor = ERROR_PSEUDO_COUNT / (n_hidden_objects + 1)
    partnered = (1 - error_floor) * estimate.compute_probabilities()

    probabilities = np.zeros_like(tables[0][layout.unknown, layout.hidden.stop :])
    for posterior, run_partnered in zip(posteriors, partnered, strict=True):
        probabilities += posterior.compute_unknown_probabilities(run_partnered, layout)
    probabilities /= len(runs) * (1 + FLOAT32_MARGIN)
    log_ratios = _average_unknown_scores(runs)
    share_probabilities(probabilities, log_ratios, close_pairs[0])
    share_probabilities(probabilities.T, log_ratios.T, close_pairs[1])

    best_columns = [posterior.find_best_columns()[layout.hidden] for posterior in posteriors]
    is_recovered = np.array(best_columns) == np.arange(layout.hidden.stop)
    return Posterior(probabilities, log_ratios, float(is_recovered.mean()))


def make_uninformed_posterior(runs: list[Run]) -> Posterior:
    """Return equal probabilities for all pairs, for runs whose scores are no better than chance."""
    hidden_tables = np.array([run.log_odds[run.layout.hidden] for run in runs])
    partner_scores = hidden_tables.diagonal(axis1=1, axis2=2)[..., None]
    is_recovered = (hidden_tables >= partner_scores).sum(axis=2) == 1  # all the scores may be 0
    scores = _average_unknown_scores(runs)
    partnered = PRIOR_PARTNERED_ROWS / (PRIOR_PARTNERED_ROWS + PRIOR_UNPARTNERED_ROWS)
    probabilities = np.broadcast_to(partnered / max(scores.shape), scores.shape)
    return Posterior(probabilities, scores, float(is_recovered.mean()))


def _average_unknown_scores(runs: list[Run]) -> np.ndarray:
    """Return the mean ``log_odds`` of the pairs of unknown objects, in the first run's table."""
    total, *others = (run.log_odds[run.layout.unknown, run.layout.hidden.stop :] for run in runs)
    for table in others:
        total += table
    total /= len(runs)
    return total


def _find_csls_candidates(scores: np.ndarray) -> Candidates:
    """Apply CSLS to ``scores`` in place, and return each row's candidates."""
    scores *= -1  # for `apply_csls`, a small statistic means similar objects
    apply_csls(scores)
    scores *= -1
    return find_candidates(scores)


def _fit_calibration(
    tables: list[np.ndarray], layout: RowLayout, fraction: float, n_objects: int
) -> Calibration:
    """Return the Platt scaling of the negated scores, from the hidden rows and the decoys.

    The rows are weighted so that, as among the unknown rows, ``fraction`` of them have a partner.
    They stem from only ``n_objects`` hidden pairs, so the line is shrunk towards 0.
    """
    statistics = -np.array([table[: layout.decoys.stop] for table in tables], float)
    hidden_rows = np.arange(layout.hidden.stop)
    n_decoys = layout.decoys.stop - layout.decoys.start
    weights = np.ones(statistics.shape)
    weights[:, layout.decoys] = (1 - fraction) / fraction * len(hidden_rows) / n_decoys
    weights[:, hidden_rows, hidden_rows] = 0
    counts, edges = np.histogram(statistics, N_HISTOGRAM_BINS, weights=weights)
    centres = (edges[:-1] + edges[1:]) / 2
    matched = statistics[:, hidden_rows, hidden_rows].ravel()
    line = Calibration.fit(matched, centres, unmatched_weight=counts)
    shrinkage = n_objects / (n_objects + SHRINKAGE_PSEUDO_COUNT)
    return Calibration(shrinkage * line.intercept, shrinkage * line.slope)


def _sample_runs(
    tables: list[np.ndarray], candidates: list[Candidates], layout: RowLayout, fraction: float
) -> list[RunPosterior]:
    """Sample each run's pairings, given that about ``fraction`` of the unknown rows are paired."""
    n_rows = len(tables[0])
    n_unknown = n_rows - layout.unknown.start
    row_fraction = (layout.hidden.stop + fraction * n_unknown) / n_rows
    prior = (1 + n_unknown * row_fraction, 1 + n_unknown * (1 - row_fraction))
    n_sweeps = max(MIN_TOTAL_SWEEPS, MIN_TOTAL_STEPS // n_rows) // len(tables)
    jobs = [(*job, prior, n_sweeps) for job in zip(tables, candidates, strict=True)]
    return starmap_threads(sample_run, jobs)
