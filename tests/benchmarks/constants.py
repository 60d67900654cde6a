"""An ablation of the constants of `Pairing`: the same problems, with one part disabled at a time.

`python -m tests.benchmarks.constants` replaces data/constants.csv. It needs the downloaded data.
"""

import warnings
from contextlib import ExitStack
from itertools import product
from typing import NamedTuple
from unittest import mock

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.datasets import load_breast_cancer
from sklearn.preprocessing import scale

import jofc
from jofc import experiments
from tests.benchmarks.scale import DATA_DIRECTORY

# For each row label of the CSV file, the constants of jofc.partners to patch.
ABLATIONS = {
    "nothing": {},
    "sparse hat score": {"hat_scores.SPARSE_HAT_ROW_ENTRIES": 0},
    "low-rank hat scores": {"collection.LOW_RANK_HAT_SETTINGS": []},
    "CCA scores": {"collection.CCA_SETTINGS": []},
    "profile score": {"profiles.PROFILE_STD_EPSILON": 1e30},  # makes every profile 0
    "weight exponent": {
        "softassign.EARLY_WEIGHT_EXPONENT": 1,
        "softassign.LATE_WEIGHT_EXPONENT": 1,
    },
    "threshold": {"softassign.THRESHOLD_N_STD": 0},
    "partner odds": {"softassign.PARTNER_ODDS": 1},
    "shrinkage": {"calibration.SHRINKAGE_PSEUDO_COUNT": 0},
    "error floor": {"calibration.ERROR_PSEUDO_COUNT": 0},
}
UNPARTNERED_FRACTIONS = (0, 1 / 3)  # of each matrix's unknown objects
N_SEEDS = 2
MAX_TRIAL_OBJECTS = 250
N_WIKIPEDIA_OBJECTS = 1382
MIN_PROBABILITY = 1e-4  # bounds the log loss


class Problem(NamedTuple):
    """Two matrices with their objects in the same order, and the number of known pairs."""

    Ds: list
    n_known: int


def load_problems():
    """Return the tumour, breast cancer, Wikipedia and Gaussian problems."""
    features = scale(load_breast_cancer().data)
    mrna, _, mirna = (jofc.dissimilarity(scale(table)) for table in experiments.load_tumours())
    return [
        Problem([mrna, mirna], 30),
        Problem([jofc.dissimilarity(X) for X in (features[:, :10], features[:, 20:])], 20),
        Problem([D[:300, :300] for D in experiments.load_wikipedia()], 30),
        Problem(experiments.gaussian(200, 1, r=20, random_state=0).train, 20),
    ]


def run_trial(patches, problem, unpartnered_fraction, seed, max_objects=MAX_TRIAL_OBJECTS):
    """Return the metrics of `Pairing` on a sample of ``problem``, with ``patches`` applied."""
    Ds, n_known = problem
    n = min(len(Ds[0]), max_objects)
    sample = np.random.default_rng(seed).permutation(len(Ds[0]))[:n]
    # Each matrix drops different objects, whose partners in the other matrix remain.
    n_dropped = round((n - n_known) * unpartnered_fraction / (1 + unpartnered_fraction))
    first = np.r_[sample[:n_known], sample[n_known + n_dropped :]]
    second = sample[: n - n_dropped]
    Ds = [D[np.ix_(indices, indices)] for D, indices in zip(Ds, (first, second), strict=True)]

    with ExitStack() as stack, warnings.catch_warnings(action="ignore"):
        for name, value in patches.items():
            stack.enter_context(mock.patch(f"jofc.partners.{name}", value))
        pairing = jofc.Pairing().fit(Ds, known=np.c_[:n_known, :n_known])

    partners = pairing.partners_
    is_correct = pd.Series(second[partners.partner] == first[n_known:], partners.index)
    is_accepted_correct = is_correct[pairing.accepted().index]
    outcome_probabilities = partners.probability.where(is_correct, 1 - partners.probability)
    return {
        "right": is_correct.sum() / (n - n_known - 2 * n_dropped),
        "accepted": len(is_accepted_correct),
        "wrong": (~is_accepted_correct).sum(),
        "log_loss": -np.log(outcome_probabilities.clip(MIN_PROBABILITY)).mean(),
        "alone_error": abs(pairing.unpartnered_fraction_ - n_dropped / len(partners)),
    }


def main():
    """Run every ablation, and write and print the mean metrics."""
    cases = list(product(load_problems(), UNPARTNERED_FRACTIONS, range(N_SEEDS)))
    mean_metrics = {}
    for label, patches in ABLATIONS.items():
        trials = Parallel(-1)(delayed(run_trial)(patches, *case) for case in cases)
        mean_metrics[label] = pd.DataFrame(trials).mean()
    table = pd.DataFrame(mean_metrics).T.rename_axis("without")

    wikipedia = Problem(experiments.load_wikipedia(), n_known=50)
    wikipedia_trials = Parallel(-1)(
        delayed(run_trial)(
            patches, wikipedia, unpartnered_fraction=0, seed=0, max_objects=N_WIKIPEDIA_OBJECTS
        )
        for patches in ABLATIONS.values()
    )
    table["wikipedia"] = [metrics["right"] for metrics in wikipedia_trials]
    table.to_csv(DATA_DIRECTORY / "constants.csv", float_format="%.4g")
    print(table.round(3).to_string())


if __name__ == "__main__":
    main()
