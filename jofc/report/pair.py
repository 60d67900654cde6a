"""The findings of ``jofc pair``."""

from collections.abc import Sequence

import pandas as pd

from jofc.partners.pairing import Pairing
from jofc.report.content import Findings, Quantity, Section, format_count, format_table

TITLE = "Partners between two collections"
BACKGROUND = (
    "The two files describe overlapping sets of samples. From how the samples resemble each other "
    "within each file, and from any known pairs, each remaining sample of the first file is given "
    "a partner in the second."
)


def summarize_pairing(
    pairing: Pairing, table: pd.DataFrame, names: Sequence[str], fdr: float
) -> Findings:
    """Return the findings of the fitted ``pairing`` at the false discovery rate ``fdr``.

    ``table`` is the content of partners.csv, and ``names`` are those of the two conditions.
    """
    rows = table.reset_index()
    headers = {"object": f"Sample in {names[0]}", "partner": f"Partner in {names[1]}"}
    known_count = format_count(len(pairing.known_), "known pair")
    if "rank" in table:  # too few known pairs to calibrate probabilities
        return _summarize_guesses(rows, headers, known_count)

    headers["probability"] = "Probability"
    rows["probability"] = rows.probability.where(rows.partner.notna())
    rows = rows.sort_values("probability", ascending=False, kind="stable")
    accepted = rows[rows.accepted]
    unaccepted = rows[~rows.accepted]
    sections = []
    if len(accepted):
        explanation = (
            "Surest first, with the probability that the partner is right. Up to about "
            f"{100 * fdr:g}% of the accepted pairs are expected to be wrong."
        )
        accepted_table = format_table(accepted, headers, "partners.csv")
        sections.append(Section("Accepted pairs", explanation, accepted_table))
    if len(unaccepted):
        explanation = (
            "The best guesses for the other samples, surest first. They are too uncertain to use "
            "without a check. A sample has no guess if no partner was left for it."
        )
        unaccepted_table = format_table(unaccepted, headers, "partners.csv")
        sections.append(Section("Not accepted", explanation, unaccepted_table))
    recovered = Quantity(
        f"{pairing.recovered_:.0%}",
        "of hidden known pairs were recovered",
        f"To test the method, some of the {known_count} at a time were treated as unknown.",
    )
    unpartnered = Quantity(
        f"{pairing.unpartnered_fraction_:.0%}",
        "of the other samples have no partner",
        f"An estimate for {names[0]}. It is rough unless most hidden pairs were recovered.",
    )
    return Findings(
        title=TITLE,
        answer=(
            f"Partners are accepted for {len(accepted):,} of "
            f"{format_count(len(rows), 'unpaired sample')}, at a false discovery rate of {fdr:g}."
        ),
        background=BACKGROUND,
        power=[recovered, unpartnered],
        sections=sections,
    )


def _summarize_guesses(rows: pd.DataFrame, headers: dict[str, str], known_count: str) -> Findings:
    """Return the findings of a pairing whose ``rows`` have ranks but no probabilities."""
    guesses = Section(
        "Ranked guesses",
        "Rank 1 is the surest, but all may be wrong. Check a random few by other means, and run "
        "the command again with the right ones as known pairs.",
        table=format_table(rows.sort_values("rank"), headers | {"rank": "Rank"}, "partners.csv"),
    )
    power = Quantity(
        "n/a", "recovery of hidden known pairs", "Too few pairs are known to hide any."
    )
    return Findings(
        title=TITLE,
        answer=f"No partner is accepted: with {known_count}, the guesses can only be ranked.",
        background=BACKGROUND,
        power=[power],
        sections=[guesses],
    )
