"""The findings of ``jofc match``."""

import numpy as np
import pandas as pd

from jofc.matching.match_test import MatchTest
from jofc.report.content import (
    MAX_FLAGGED_ROWS,
    MAX_ROWS,
    Findings,
    Picture,
    Quantity,
    Section,
    format_count,
    format_table,
)

CHANCE_AUC = 0.5
SIZE_ATOL = 1e-9  # for rounding error in the sizes of a ROC curve


def summarize_match(
    test: MatchTest, pairs: pd.DataFrame | None, candidates: pd.DataFrame, level: float, png: bytes
) -> Findings:
    """Return the findings of the fitted ``test`` at the significance ``level``.

    ``pairs``, ``candidates`` and ``png`` are the contents of pairs.csv, candidates.csv and roc.png.
    ``pairs`` is None if the new rows form no pairs.
    """
    sections = [_describe_candidates(candidates), _describe_roc(test, png)]
    if pairs is None:
        new_count = format_count(candidates.index.nunique(), "new sample")
        answer = f"Candidate partners are ranked for {new_count}"
    else:
        sections.insert(0, _describe_pairs(pairs, level))
        n_rejected = pairs.rejected.sum()
        verb = "is" if n_rejected == 1 else "are"
        tested_count = format_count(pairs.pvalue.count(), "new pair")
        answer = f"{n_rejected:,} of {tested_count} {verb} judged to come from different samples"
        answer += f", at level {level:g}"
        if pairs.pvalue.hasnans:
            answer += f" ({pairs.pvalue.isna().sum():,} more could not be tested)"
    if test.auc_interval_[0] <= CHANCE_AUC:
        answer += ", but the test does no better than chance"
    return Findings(
        title="Match test",
        answer=f"{answer}.",
        background=(
            "From training samples that were measured in every file, the test learns how the "
            "records of one sample agree. It then judges whether new records come from the same "
            "sample. Its power is measured on training samples that were held out of the fit."
        ),
        power=[_describe_auc(test), _describe_power(test, level)],
        sections=sections,
    )


def _describe_auc(test: MatchTest) -> Quantity:
    """Return the held-out AUC of ``test``, with its interval."""
    low, high = test.auc_interval_
    return Quantity(
        f"{test.auc_:.3f}",
        f"held-out AUC (95% interval {low:.3f} to {high:.3f})",
        "How often a false pair looks less alike than a true one: 0.5 is chance, and 1 is perfect.",
    )


def _describe_power(test: MatchTest, level: float) -> Quantity:
    """Return the share of held-out non-matches whose p-value is at most ``level``."""
    try:
        test.check_level(level)
    except ValueError as error:  # reached only with --unpaired, which otherwise needs no level
        return Quantity("n/a", f"power at level {level:g}", str(error))
    # The p-values are discrete, so the size that the test attains is somewhat below the level.
    attained_size = np.mean(test.calibrate(test.null_) <= level)
    is_attained = test.roc_["size"] <= attained_size + SIZE_ATOL
    power = test.roc_["power"][is_attained].max()
    return Quantity(
        f"{power:.0%}",
        f"of false pairs would be rejected at level {level:g}",
        f"Up to about {100 * level:g}% of true pairs are rejected too.",
    )


def _describe_pairs(pairs: pd.DataFrame, level: float) -> Section:
    """Return the table of the new ``pairs``: the rejected ones, the untested ones, and the rest."""
    rows = pairs.reset_index()
    decisions = {True: "rejected", False: "not rejected"}
    rows["decision"] = rows.rejected.map(decisions).fillna("not tested: too many missing values")
    rows["sort_key"] = rows.pvalue.fillna(np.nextafter(level, 1))
    rows = rows.sort_values("sort_key", kind="stable")
    rows = rows.loc[:, ~rows.columns.duplicated()]  # if one file was given twice
    headers = {
        name: name.replace("object", "Sample", 1) for name in rows if name.startswith("object")
    }
    headers |= {"pvalue": "p-value", "decision": "Decision"}
    n_notable = int((rows.decision != "not rejected").sum())
    max_rows = min(max(n_notable, MAX_ROWS), MAX_FLAGGED_ROWS)
    return Section(
        "New pairs",
        f"Smallest p-value first. At {level:g} or below, the records are declared to come from "
        "different samples. A larger p-value does not prove a match: it means little unless the "
        "power is high.",
        table=format_table(rows, headers, "pairs.csv", max_rows),
    )


def _describe_candidates(candidates: pd.DataFrame) -> Section:
    """Return the table of each new object's most probable candidate in each other condition."""
    rows = candidates.reset_index().sort_values("probability", ascending=False, kind="stable")
    best = rows.drop_duplicates(["object", "condition"])
    headers = {
        "object": "Sample",
        "condition": "Other file",
        "candidate": "Best candidate",
        "probability": "Probability",
    }
    return Section(
        "Best candidates",
        "For each new sample of the first file, its most probable candidate among the new records "
        "of each other file, surest first. The probability is that of both being the same sample; "
        "where it is low, the sample may have no partner there.",
        table=format_table(best, headers, "candidates.csv"),
    )


def _describe_roc(test: MatchTest, png: bytes) -> Section:
    """Return the held-out ROC curve ``png`` of ``test``, and the method that was selected."""
    explanation = (
        "The curve shows the share of false pairs rejected (up) against the share of true pairs "
        "rejected (across). A good test stays near the upper left corner; the diagonal is chance. "
        f"The method, {type(test.method_).__name__} with the {test.statistic_} statistic, was the "
        "best of those in selection.csv."
    )
    if test.groups_:
        n_related = sum(map(len, test.groups_))
        group_count = format_count(len(test.groups_), "group")
        explanation += f" {n_related:,} related samples were held out together, in {group_count}."
    alt_text = f"Held-out ROC curve, with an area of {test.auc_:.3f} under it"
    return Section("Held-out ROC curve", explanation, picture=Picture(png, alt_text))
