"""The public function `audit`: its steps in order, and its result under the user's labels."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from tqdm import tqdm

from jofc._estimator import warn
from jofc._numerics.threads import limit_blas_threads
from jofc.inputs.arrays import format_items
from jofc.inputs.options import OptionError, check_random_state
from jofc.partners.audit.assays import (
    MIN_SHARED_OBJECTS,
    MIN_SHARED_OBJECTS_WITH_FEATURES,
    NO_OBJECT,
    Assay,
    AuditInput,
    MeasuredStudy,
    check_audit_input,
    pair_assays,
)
from jofc.partners.audit.batches import infer_batches
from jofc.partners.audit.duplicates import find_identical_records, mark_twins, score_duplicates
from jofc.partners.audit.findings import (
    FLAG_PROBABILITY,
    Assessment,
    Findings,
    RatioTables,
    assess_labels,
)
from jofc.partners.audit.ratios import compute_log_ratios
from jofc.partners.audit.verdicts import Verdicts, decide_verdicts

MIN_USEFUL_POWER = 0.25  # below it, the audit warns
MAX_LISTED_OBJECTS = 30  # in each table of flagged_scores


class Comparisons(NamedTuple):
    """The ratios between the assays."""

    as_given: RatioTables
    within_clusters: RatioTables | None  # if clusters were found that may be plates


def audit(
    Ds: Sequence[ArrayLike] | MeasuredStudy,
    *,
    batch: Any = None,
    progress: bool = False,
    random_state: int | None = 0,
) -> pd.DataFrame:
    r"""Find the mixed-up samples among objects that were measured in two or more ways.

    Each record is described by the weights with which the other objects predict it, in
    leave-one-out kernel ridge regression. Records of one object get like descriptions in every
    assay. A :class:`Study` also has the measurements, so their magnitudes and blanks count too,
    and features with the same name in two tables are compared directly. That gives the likelihood
    ratio :math:`r_{ij}` that record :math:`i` of one assay is of the object that the others call
    :math:`j`. The odds that its label is wrong are then about

    .. math:: \frac{1}{s_0 r_{ii}} \Big( \frac{s_1}{n} \sum_j \frac{r_{ij} r_{ji}}{r_{jj}}
        + \frac{s_2}{n} \sum_j r_{ij} + s_3 \Big),

    with a term for a swap, one for a second sample of another object, and one for anything else.
    The shares :math:`s` are estimated from the data. Most labels must be right, unless shared
    features are decisive. Each assay must share 20 objects with another, or 8 with shared features.

    Parameters
    ----------
    Ds : Study, or list of two or more square arrays or DataFrames
        Objects are matched by label, give or take capitals and a suffix, and may be missing from
        some matrices. Arrays go by position. Pass a study itself, not its ``Ds``, to use its
        measurements.
    batch : Series, mapping or list, optional
        Each object's plate or batch, by label or in the order of the first matrix; or a list of
        those, one for each matrix. With one list in the order of the first matrix, the objects that
        only later matrices have form one more batch. Without ``batch``, clusters that two matrices
        share are treated as possible plates. To say that there are none, put all objects in one
        batch.
    progress : bool
        Show a progress bar.
    random_state : int or None
        Above 500 objects, it seeds the swaps that estimate the power. Nothing else is random.

    Returns
    -------
    DataFrame
        A row for each object of the first matrix, then for those that only later ones have.

        - ``probability``: the chance that its records do not all belong together.
        - ``verdict``: above 0.5, "swapped", "shifted", "second sample in D1" (or D2, ...) or
          "matches nobody". Otherwise "ok" (at most 0.01), "cannot tell", "identical in D1" or
          "only in D1".
        - ``best_partner``: the object that its record belongs with.
        - ``wrong_in``: the matrix at fault, such as "D2", or NA where that cannot be told.
        - ``own_score``: :math:`\log r_{ii}`. ``rival_score`` is the highest that one of its
          records reaches with another object, the ``rival``.
        - ``identical_to``: an object from which it is at 0 in some matrix.

        ``attrs`` holds the ``auc`` of the scores, the estimated ``share_wrong``, and the
        ``power``: the share of swapped samples that would be flagged. ``powers`` has that for
        swaps in each matrix. ``relabel`` lists the corrections: the number of the matrix, from 0,
        the present label, the suggested one or None, a cautious estimate of the chance of that, and
        whether that matrix is known to be the one at fault. ``flagged_scores`` has an entry for
        each matrix with corrections: its number, up to 30 labels, and the log ratios of its records
        (rows) with the other matrices' objects (columns).

    References
    ----------
    Broman et al. (2015). Identification and correction of sample mix-ups in expression genetic
    data: a case study. G3 5.

    Examples
    --------
    >>> D1, D2, D3 = jofc.experiments.gaussian(n=100, K=3, r=100, random_state=0).train
    >>> tubes = np.r_[1, 0, 2:100]
    >>> found = jofc.audit([D1, D2[np.ix_(tubes, tubes)], D3])
    >>> found.loc[found.probability > 0.5, ["best_partner", "verdict", "wrong_in"]]
       best_partner  verdict wrong_in
    0             1  swapped       D2
    1             0  swapped       D2
    """
    check_random_state(random_state)
    rng = np.random.default_rng(random_state)
    with limit_blas_threads():
        data = check_audit_input(Ds, batch)
        duplicate_ratios = score_duplicates(data.assays, len(data.labels))
        assays = list(map(mark_twins, data.assays, duplicate_ratios, strict=True))
        comparisons = _compare_assays(assays, len(data.labels), batch is None, progress)
        assessments = [
            assess_labels(tables, data.is_present, duplicate_ratios, rng)
            for tables in comparisons
            if tables
        ]
    # Either assessment may flag an object, but the power must hold if the clusters are plates.
    plain = assessments[0].findings
    strict = assessments[-1].findings
    findings = plain.replace_where(strict.probabilities > plain.probabilities, strict)
    verdicts = decide_verdicts(findings, data.is_present)

    table = _make_table(data, findings, verdicts)
    powers = [float(np.nanmean(assay.powers)) for assay in assessments[-1].evidence]
    table.attrs = {
        "auc": float(np.mean([assay.auc for assay in assessments[-1].evidence])),
        "powers": powers,
        "share_wrong": float(table.probability.mean()),
        "power": float(np.mean(powers)),
        "relabel": _list_corrections(data, verdicts),
        "flagged_scores": _list_flagged_scores(data, verdicts, assessments[-1]),
    }
    _warn_if_weak(data, powers, has_clusters=len(assessments) > 1)
    return table


def _compare_assays(
    assays: list[Assay], n_objects: int, should_infer_batches: bool, progress: bool
) -> Comparisons:
    """Return the ratios of every two assays that share enough objects."""
    as_given: RatioTables = {}
    within_clusters: RatioTables = {}
    assay_pairs = list(combinations(range(len(assays)), 2))
    for k, h in tqdm(assay_pairs, "Comparing", unit="pair", disable=not progress):
        pair = pair_assays(assays[k], assays[h])
        if not pair.is_large_enough:
            continue
        as_given[k, h] = compute_log_ratios(pair, n_objects)
        as_given[h, k] = as_given[k, h].T
        clustered_pair = infer_batches(pair) if should_infer_batches else None
        if clustered_pair:
            within_clusters[k, h] = compute_log_ratios(clustered_pair, n_objects)
            within_clusters[h, k] = within_clusters[k, h].T
    if len({k for k, _ in as_given}) < len(assays):
        reason = (
            f" leaves too few objects in batches of two or more; {MIN_SHARED_OBJECTS} are needed, "
            f"or {MIN_SHARED_OBJECTS_WITH_FEATURES} for tables that share feature names."
        )
        raise OptionError("", "batch", reason)
    return Comparisons(as_given, as_given | within_clusters if within_clusters else None)


def _make_table(data: AuditInput, findings: Findings, verdicts: Verdicts) -> pd.DataFrame:
    """Return a row for each object, in the user's order and under the user's labels."""
    corrections = verdicts.corrections
    assay_names = pd.Series([f"D{k + 1}" for k in corrections.assays], dtype="string")
    table = pd.DataFrame(
        {
            "probability": verdicts.probabilities,
            "best_partner": verdicts.partners,
            "verdict": verdicts.names,
            "own_score": findings.own_scores,
            "rival": findings.rivals,
            "rival_score": findings.rival_scores,
            "wrong_in": assay_names.where(corrections.is_blamed),
            "identical_to": NO_OBJECT,
        }
    )
    _mark_identical_records(table, data)
    labels = pd.Series(data.labels).convert_dtypes()  # so that integers stay integers beside NA
    for column in ("best_partner", "rival", "identical_to"):
        table[column] = table[column].map(labels)
    return table.iloc[data.output_order].set_axis(data.labels[data.output_order])


def _mark_identical_records(table: pd.DataFrame, data: AuditInput) -> None:
    """Fill ``identical_to``, change the verdict of unflagged copies, and warn of all copies."""
    for k, (matrix, objects) in enumerate(zip(data.matrices, data.object_indices, strict=True)):
        identical = find_identical_records(matrix, objects)
        if identical is None:
            continue
        copies = objects[identical.rows]
        table.loc[copies, "identical_to"] = identical.twins
        labels = format_items(matrix.names[identical.rows])
        warn(f"{matrix.name} has identical records: {labels}.", stacklevel=4)
        if not identical.is_coarse:
            is_unflagged_copy = table.index.isin(copies) & (table.probability <= FLAG_PROBABILITY)
            table.loc[is_unflagged_copy, "verdict"] = f"identical in D{k + 1}"


def _list_corrections(data: AuditInput, verdicts: Verdicts) -> list[tuple[Any, ...]]:
    """Return the documented tuples of ``attrs["relabel"]``, with labels as each matrix has them."""
    corrections = verdicts.corrections
    rows = []
    for k, (matrix, objects) in enumerate(zip(data.matrices, data.object_indices, strict=True)):
        labels = dict(enumerate(data.labels)) | dict(zip(objects, matrix.names, strict=True))
        is_corrected = corrections.is_needed & (corrections.assays == k)
        for index in objects[is_corrected[objects]]:
            suggested_label = labels.get(corrections.sources[index])
            probability = float(corrections.probabilities[index])
            is_blamed = bool(corrections.is_blamed[index])
            rows.append((k, labels[index], suggested_label, probability, is_blamed))
    return rows


def _list_flagged_scores(
    data: AuditInput, verdicts: Verdicts, assessment: Assessment
) -> list[tuple[Any, ...]]:
    """Return the tuples of ``attrs["flagged_scores"]``, with each source after its record."""
    corrections = verdicts.corrections
    entries = []
    for k, evidence in enumerate(assessment.evidence):
        flagged = np.flatnonzero(corrections.is_needed & (corrections.assays == k))
        listed: dict[int, None] = {}  # an ordered set
        for index in flagged[np.argsort(-corrections.probabilities[flagged], kind="stable")]:
            while index != NO_OBJECT and index not in listed:
                listed[index] = None
                index = corrections.sources[index]
        objects = list(listed)[:MAX_LISTED_OBJECTS]
        if objects:
            log_ratios = evidence.log_ratios[np.ix_(objects, objects)]
            entries.append((k, data.labels[objects].tolist(), log_ratios.tolist()))
    return entries


def _warn_if_weak(data: AuditInput, powers: list[float], has_clusters: bool) -> None:
    """Warn if few swaps would be flagged in some assay."""
    if min(powers) >= MIN_USEFUL_POWER:
        return
    name = data.matrices[int(np.argmin(powers))].name
    advice = " Clusters that may be plates were not counted; see batch." if has_clusters else ""
    warn(
        f"The matrices share too little to tell whether their labels agree: {min(powers):.0%} "
        f"of swaps in {name} would be noticed. Either they are hardly related, or many labels are "
        f"wrong.{advice}",
        stacklevel=3,
    )
