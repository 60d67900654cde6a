"""Simulated assays with wrong labels, and summaries of their audits."""

import numpy as np
import pandas as pd

import jofc

N_OBJECTS = 120


def make_assays(seed, n=N_OBJECTS, K=2, noise=0.5, n_latent=10, n_features=60):
    """Return K feature tables, each a noisy linear map of the same n latent points."""
    rng = np.random.default_rng(seed)
    latent = rng.normal(size=(n, n_latent))
    tables = []
    for _ in range(K):
        signal = latent @ rng.normal(size=(n_latent, n_features)) / n_latent**0.5
        tables.append(signal + rng.normal(0, noise, (n, n_features)))
    return tables


def make_frame(values, feature_prefix):
    """Return ``values`` with the rows s0, s1, ..., and the columns ``feature_prefix`` 0, 1, ..."""
    frame = pd.DataFrame(values)
    return frame.add_prefix("s", axis=0).add_prefix(feature_prefix, axis=1)


def make_gene_tables(seed, n, n_genes=200, noise=1.0):
    """Return two DataFrames that measure the same independent genes, under the same names."""
    rng = np.random.default_rng(seed)
    levels = rng.normal(size=(n, n_genes))
    return [make_frame(levels + rng.normal(0, noise, levels.shape), "gene") for _ in range(2)]


def select_sources(table, sources):
    """Return ``table`` with the values of the rows ``sources`` under its present labels."""
    if isinstance(table, pd.DataFrame):
        return table.iloc[sources].set_axis(table.index)
    return table[sources]


def swap_rows(table, n_swapped):
    """Return ``table`` with its first ``n_swapped`` rows exchanged in adjacent pairs."""
    sources = np.arange(len(table))
    sources[:n_swapped] ^= 1
    return select_sources(table, sources)


def run_audit(tables, metric="euclidean", **options):
    """Return the audit of the dissimilarities within each feature table."""
    return jofc.audit([jofc.dissimilarity(table, metric) for table in tables], **options)


def make_ranks_study(tables, **options):
    """Return the Study of DataFrames with a row for each sample, by default under "ranks"."""
    return jofc.Study(tables, **{"measure": "ranks", "samples": "rows"} | options)


def get_flagged_labels(result):
    """Return the set of the labels whose probability exceeds 0.5."""
    return set(result.index[result.probability > 0.5])


def compute_flag_rates(results, n_wrong):
    """Return the flagged share of the first ``n_wrong`` rows of the results, and of the others."""
    is_flagged = np.array([result.probability > 0.5 for result in results])
    return is_flagged[:, :n_wrong].mean(), is_flagged[:, n_wrong:].mean()
