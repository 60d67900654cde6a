"""The conclusions of `compute_tradeoff`, as sentences."""

from collections.abc import Mapping

import pandas as pd

from jofc.matching.mantel import MantelResult

SIGNIFICANCE_LEVEL = 0.05


def describe_relation(
    overall: MantelResult, results_by_pair: Mapping[tuple[str, str], MantelResult]
) -> list[str]:
    """Return whether the conditions are related, and if so, which pairs of them may not be."""
    evidence = f"Mantel correlation {overall.correlation:.2f}, p = {overall.pvalue:.3g}"
    if overall.pvalue > SIGNIFICANCE_LEVEL:
        return [f"There is no evidence that the conditions are related ({evidence})."]
    sentences = [f"The conditions are related ({evidence})."]
    for (first, second), result in results_by_pair.items():
        if result.pvalue > SIGNIFICANCE_LEVEL:
            sentences.append(
                f"For {first} and {second} that is not shown (p = {result.pvalue:.3g})."
            )
    return sentences


def describe_choice(table: pd.DataFrame, is_auc_above_chance: bool) -> list[str]:
    """Return JOFC's best setting in ``table``, and which others the data cannot tell from it."""
    best = table[table.is_best].iloc[0]
    sentences = [
        f"The best setting is d = {best.n_components} and w = {best.w:g}, with a held-out AUC of "
        f"{best.auc:.3f} (95% interval {best.auc_low:.3f} to {best.auc_high:.3f})."
    ]
    if not is_auc_above_chance:
        return [*sentences, "That is no better than chance, so the data cannot choose w or d."]

    jofc_rows = table[table.method == "JOFC"]
    rows_at_best_d = jofc_rows[jofc_rows.n_components == best.n_components]
    if len(rows_at_best_d) > 1:
        sentences.append(_describe_ties("At that d", "w", rows_at_best_d, "w"))
    if jofc_rows.n_components.nunique() > 1:
        sentences.append(_describe_ties("At each d's best w", "d", jofc_rows, "n_components"))

    prm = table[(table.method == "PrM") & (table.n_components == best.n_components)].iloc[0]
    comparison = "not significantly lower" if prm.is_near_best else "significantly lower"
    if prm.auc > best.auc:
        comparison = "higher"
    return [*sentences, f"PrM's AUC at that d is {comparison}: {prm.auc:.3f}."]


def _describe_ties(context: str, symbol: str, rows: pd.DataFrame, column: str) -> str:
    """Return a sentence on the values of ``column`` that are near the best in any of ``rows``."""
    values = rows[column][rows.is_near_best].unique()
    if len(values) == 1:
        return f"{context}, every other {symbol} is significantly worse."
    if len(values) == rows[column].nunique():
        return f"{context}, the data cannot tell any of the values of {symbol} apart."
    *leading, last = (f"{value:g}" for value in values)
    return f"{context}, the data cannot tell {symbol} = {', '.join(leading)} and {last} apart."
