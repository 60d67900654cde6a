"""For each object, the probability of a wrong label in any assay, and the assay at fault."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
from scipy.sparse import csr_array

from jofc.partners.audit.assays import NO_OBJECT
from jofc.partners.audit.evidence import AssayEvidence, assess_assay
from jofc.partners.audit.odds import PRIOR_RATES, Hypothesis
from jofc.partners.audit.ratios import RatioTable

FLAG_PROBABILITY = 0.5
MIN_BLAME_ODDS = 50  # by which an assay must be likelier at fault than any other, to be named

# For each ordered pair of assays that could be compared, the ratios with the first's rows.
RatioTables = dict[tuple[int, int], RatioTable]


@dataclass(frozen=True)
class Findings:
    """An entry for each object. The hypothesis is about its record in the suspected assay."""

    probabilities: np.ndarray  # that its records do not all belong together
    assays: np.ndarray  # the suspected assay: one of those that may be at fault
    is_blamed: np.ndarray  # whether no other may be
    hypotheses: np.ndarray
    sources: np.ndarray
    source_probabilities: np.ndarray  # given that its label is wrong
    source_bounds: np.ndarray  # the same, without the assumption that most errors are swaps
    own_scores: np.ndarray
    rivals: np.ndarray  # the other object that a record of it scores highest with, or NO_OBJECT
    rival_scores: np.ndarray

    def replace_where(self, mask: np.ndarray, other: Findings) -> Findings:
        """Return these findings, with those of ``other`` for the objects of ``mask``."""
        names = [field.name for field in fields(self)]
        return Findings(
            *(np.where(mask, getattr(other, name), getattr(self, name)) for name in names)
        )


@dataclass(frozen=True)
class Assessment:
    """The findings of one set of ratios, and the evidence about each assay behind them."""

    findings: Findings
    evidence: list[AssayEvidence]


def assess_labels(
    tables: RatioTables,
    is_present: np.ndarray,
    duplicate_ratios: Sequence[csr_array],
    rng: np.random.Generator,
) -> Assessment:
    """Weigh each assay against all the others, and combine the results for each object."""
    evidence = []
    for k in range(len(is_present)):
        assay_tables = [table for (first, _), table in tables.items() if first == k]
        is_present_elsewhere = np.delete(is_present, k, axis=0).any(axis=0)
        evidence.append(
            assess_assay(
                assay_tables, is_present[k], is_present_elsewhere, duplicate_ratios[k], rng
            )
        )

    odds = np.array([assay.errors.odds for assay in evidence])
    # Each assay was weighed as if it alone could err. With two, both describe the same error.
    total_odds = odds.sum(axis=0) / 2
    probabilities = total_odds / (1 + total_odds)
    # Below the prior, a probability must hold however many labels are wrong.
    bounds = np.max([assay.error_bounds for assay in evidence], axis=0)
    probabilities = np.maximum(probabilities, np.minimum(bounds, 1 - PRIOR_RATES.correct))

    is_suspected = odds == odds.max(axis=0)
    for index in np.flatnonzero(probabilities > FLAG_PROBABILITY).tolist():
        is_suspected[:, index] = _find_suspected_assays(index, tables, evidence)
    assays = _select_assays(is_suspected, evidence)

    def select(arrays: list[np.ndarray]) -> np.ndarray:
        """Return each object's entry from the array of its suspected assay."""
        return np.array(arrays)[assays, np.arange(len(assays))]

    rivals, rival_scores = _find_rivals(evidence)
    findings = Findings(
        probabilities,
        assays,
        is_blamed=is_suspected.sum(axis=0) == 1,
        hypotheses=select([assay.errors.hypotheses for assay in evidence]),
        sources=select([assay.errors.sources for assay in evidence]),
        source_probabilities=select([assay.errors.source_probabilities for assay in evidence]),
        source_bounds=select([assay.source_bounds for assay in evidence]),
        own_scores=np.fmin.reduce([assay.log_ratios.diagonal() for assay in evidence], dtype=float),
        rivals=rivals,
        rival_scores=rival_scores,
    )
    return Assessment(findings, evidence)


def _select_assays(is_suspected: np.ndarray, evidence: Sequence[AssayEvidence]) -> np.ndarray:
    """Return each object's last suspected assay, or its likeliest if that has a second sample.

    A swap or a shift can be corrected in either of two assays, but a second sample in only one.
    """
    errors = [assay.errors for assay in evidence]
    leaders = np.argmax([error.odds for error in errors], axis=0)
    is_duplicate = np.array(
        [
            (error.hypotheses == Hypothesis.DUPLICATE) & (error.source_probabilities > 0.5)
            for error in errors
        ]
    )
    last_suspected = len(evidence) - 1 - is_suspected[::-1].argmax(axis=0)
    return np.where(is_duplicate[leaders, np.arange(len(leaders))], leaders, last_suspected)


def _find_suspected_assays(
    index: int, tables: RatioTables, evidence: Sequence[AssayEvidence]
) -> np.ndarray:
    """Return a mask of the assays that may hold the wrong record of the object ``index``."""
    odds = np.array([assay.errors.odds[index] for assay in evidence])
    leader = int(odds.argmax())
    is_suspected = odds * MIN_BLAME_ODDS > odds[leader]
    if evidence[leader].errors.hypotheses[index] == Hypothesis.DUPLICATE:
        return is_suspected
    # The disagreement of two assays is evidence against both. Only third ones can tell them apart.
    for other in np.flatnonzero(odds > 1):
        third_assays = [k for k in range(len(evidence)) if k not in (leader, other)]
        leader_gain, other_gain = (
            sum(
                _compute_gain(index, tables[k, third], evidence[k])
                for third in third_assays
                if (k, third) in tables
            )
            for k in (leader, int(other))
        )
        is_suspected[other] |= leader_gain - other_gain < np.log(MIN_BLAME_ODDS)
    return is_suspected


def _compute_gain(index: int, table: RatioTable, evidence: AssayEvidence) -> float:
    """Return the log ratio in ``table`` of the likeliest error in record ``index`` to no error."""
    errors = evidence.errors
    log_ratios = table.log_ratios
    source = errors.sources[index]
    gain = -log_ratios[index, index]
    if errors.source_probabilities[index] > 0.5:
        gain += log_ratios[index, source]
        if errors.hypotheses[index] == Hypothesis.SWAP:
            gain += log_ratios[source, index] - log_ratios[source, source]
    return table.reliability * float(gain)


def _find_rivals(evidence: Sequence[AssayEvidence]) -> tuple[np.ndarray, np.ndarray]:
    """Return the other object that each scores highest with, or NO_OBJECT; and the score."""
    rivals = []
    scores = []
    for assay in evidence:
        table = np.where(np.isnan(assay.log_ratios), -np.inf, assay.log_ratios)
        np.fill_diagonal(table, -np.inf)
        rivals.append(table.argmax(axis=1))
        scores.append(table.max(axis=1))
    best_scores = np.max(scores, axis=0).astype(float)
    best_rivals = np.array(rivals)[np.argmax(scores, axis=0), np.arange(len(best_scores))]
    has_rival = np.isfinite(best_scores)
    return np.where(has_rival, best_rivals, NO_OBJECT), np.where(has_rival, best_scores, np.nan)
