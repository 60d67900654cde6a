"""The findings of ``jofc tradeoff``."""

import pandas as pd

from jofc.report.content import Findings, Picture, Quantity, Section, format_table

HEADERS = {
    "w": "w",
    "fidelity": "Fidelity",
    "commensurability": "Commensurability",
    "auc": "AUC",
}


def summarize_tradeoff(table: pd.DataFrame, png: bytes) -> Findings:
    """Return the findings of ``table``, from `compute_tradeoff`. ``png`` is tradeoff.png."""
    best = table[table.is_best].iloc[0]
    relation, *conclusions = table.attrs["summary"]
    auc = Quantity(
        f"{best.auc:.3f}",
        f"best held-out AUC (95% interval {best.auc_low:.3f} to {best.auc_high:.3f})",
        "How often a false pair lies farther apart than a true one: 0.5 is chance, and 1 is "
        "perfect. As the best of many, it is a little optimistic.",
    )
    curves = Section(
        "The tradeoff",
        "A larger w brings each sample's points together, at some cost in fidelity. It does so "
        "even for unrelated files, so only the AUC, which is measured on samples that were left "
        "out of the fit, can choose w. PrM maps each file separately and then aligns the maps.",
        picture=Picture(png, "The two errors against each other, and the AUC against w"),
    )
    rows = table[(table.method == "JOFC") & (table.n_components == best.n_components)]
    errors = Section(
        f"Each weight at d = {best.n_components}",
        "The errors are shares of the mean squared dissimilarity. Fidelity is that of the "
        "distances within each file, and commensurability that between the points of one sample.",
        table=format_table(rows, HEADERS, "tradeoff.csv"),
    )
    return Findings(
        title="Fidelity against commensurability",
        answer=relation,
        background=(
            "Each file is a condition: one way of measuring the samples. JOFC draws them all on "
            "one map of d dimensions, with a weight w on their agreement."
        ),
        power=[auc],
        sections=[Section("Choosing w and d", " ".join(conclusions)), curves, errors],
    )
