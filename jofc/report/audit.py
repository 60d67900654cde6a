"""The findings of ``jofc audit``."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from jofc.partners.audit.findings import FLAG_PROBABILITY
from jofc.partners.audit.verdicts import MAX_OK_PROBABILITY
from jofc.plots.charts import MAX_LABELLED_MIXUPS
from jofc.plots.heatmap import draw_score_heatmap
from jofc.plots.html import render_png
from jofc.report.content import (
    MAX_FLAGGED_ROWS,
    Findings,
    Picture,
    Quantity,
    Section,
    format_count,
    format_table,
)

LOW_POWER = 0.5  # below it, the answer itself says that most swaps would be missed
MAX_TICK_LABEL_LENGTH = 12  # characters; with longer labels, a heat map's samples are numbered

# By the start of a verdict, which may end in a file's name.
VERDICT_MEANINGS = {
    "swapped": "Two samples carry each other's label in one file.",
    "shifted": "The label is part of a longer cycle or chain of wrong labels.",
    "second sample": "Its record in the named file comes from another sample, which has two.",
    "matches nobody": "Its records disagree, and no other sample is a clear match.",
    "identical": "Its record in the named file does not differ from another sample's.",
    "only in": "Just one file has this sample, so its label cannot be checked.",
}


def summarize_audit(
    audit_result: pd.DataFrame,
    table: pd.DataFrame,
    corrections: pd.DataFrame,
    names: Sequence[str],
    png: bytes,
) -> Findings:
    """Return the findings for ``audit_result``, the result of :func:`jofc.audit`.

    ``table``, ``corrections`` and ``png`` are the contents of audit.csv, relabel.csv and audit.png.
    ``names`` are those of the conditions.
    """
    samples = table.reset_index()
    is_flagged = samples.probability > FLAG_PROBABILITY
    is_ok = samples.verdict == "ok"
    is_undecided = samples.verdict == "cannot tell"
    flagged = samples[is_flagged]
    undecided = samples[is_undecided]
    others = samples[~(is_flagged | is_ok | is_undecided)]

    counts = [
        Quantity(f"{len(flagged):,}", "flagged", f"Probability above {FLAG_PROBABILITY}."),
        Quantity(f"{len(undecided):,}", "cannot tell", "Neither flagged nor cleared."),
        Quantity(f"{is_ok.sum():,}", "ok", f"Probability at most {MAX_OK_PROBABILITY}."),
    ]
    sections = []
    if len(flagged):
        sections.append(_describe_flagged(flagged))
    if len(corrections):
        sections.append(_describe_corrections(corrections))
    for index, labels, scores in audit_result.attrs["flagged_scores"]:
        sections.append(_describe_scores(names[index], labels, scores))
    sections.append(_describe_all_samples(png, len(flagged)))
    if len(undecided):
        sections.append(_describe_undecided(undecided))
    if len(others):
        counts.append(Quantity(f"{len(others):,}", "other", "In one file only, or duplicated."))
        sections.append(_describe_others(others))

    return Findings(
        title="Audit of sample labels",
        answer=_format_answer(samples, len(flagged), audit_result.attrs["power"]),
        background=(
            "A record is the data on one sample in one file. The audit checks whether the records "
            "that share a label come from the same sample. The probability given below is that "
            "they do not. No input was changed."
        ),
        counts=counts,
        power=_describe_power(audit_result, names),
        sections=sections,
    )


def _format_answer(samples: pd.DataFrame, n_flagged: int, power: float) -> str:
    """Return a sentence with the number of flagged ``samples``, and what limits that number."""
    verb = "are" if n_flagged > 1 else "is"
    count = f"{n_flagged:,}" if n_flagged else "None"
    answer = f"{count} of the {len(samples):,} samples {verb} flagged as probably mislabelled"
    n_undecided = (samples.verdict == "cannot tell").sum()
    if power < LOW_POWER:
        return f"{answer}, but with these data most swaps would be missed."
    if n_undecided:
        return f"{answer}; for {n_undecided:,} the audit cannot tell."
    return f"{answer}."


def _describe_power(audit_result: pd.DataFrame, names: Sequence[str]) -> list[Quantity]:
    """Return the share of swaps that would be flagged: overall, and by file if there are over 2."""
    quantities = [
        Quantity(
            f"{audit_result.attrs['power']:.0%}",
            "of swapped samples would be flagged",
            "An estimate from these data. The lower it is, the less the absence of a flag means.",
        )
    ]
    if len(names) > 2:
        for name, power in zip(names, audit_result.attrs["powers"], strict=True):
            quantities.append(Quantity(f"{power:.0%}", f"if the swap is in {name}", ""))
    return quantities


def _define_verdicts(samples: pd.DataFrame) -> list[tuple[str, str]]:
    """Return the verdicts that occur among ``samples``, each with its meaning."""
    return [
        (verdict, meaning)
        for verdict, meaning in VERDICT_MEANINGS.items()
        if samples.verdict.str.startswith(verdict).any()
    ]


def _describe_flagged(flagged: pd.DataFrame) -> Section:
    """Return the table of the ``flagged`` samples."""
    headers = {
        "object": "Sample",
        "probability": "Probability",
        "verdict": "Verdict",
        "best_partner": "Belongs with",
        "wrong_in": "File at fault",
        "identical_to": "Identical to",
    }
    return Section(
        "Flagged samples",
        "Most suspect first, with the probability that the sample's records do not all belong "
        "together. “Belongs with” names the sample that one of its records matches instead. For a "
        "swap or a shift, it takes three files to tell which file is at fault.",
        table=format_table(flagged, headers, "audit.csv", MAX_FLAGGED_ROWS),
        definitions=_define_verdicts(flagged),
    )


def _describe_corrections(corrections: pd.DataFrame) -> Section:
    """Return the table of the suggested ``corrections``, most probable first."""
    headers = {
        "present_label": "Present label",
        "suggested_label": "Suggested label",
        "probability": "Probability",
        "file": "File",
        "file_at_fault": "File at fault?",
    }
    rows = corrections.reset_index().sort_values("probability", ascending=False, kind="stable")
    return Section(
        "Suggested corrections",
        "Each row is a record to relabel, spelled as in its file, with the probability that the "
        "correction is right. A record that matches nobody has no suggested label. “Cannot tell” "
        "means that the error may be in another file instead: check the laboratory's records.",
        table=format_table(rows, headers, "relabel.csv"),
    )


def _describe_scores(name: str, labels: Sequence[Any], scores: Any) -> Section:
    """Return the heat map of the ``scores`` among the samples ``labels`` of the file ``name``."""
    texts = [str(label) for label in labels]
    key = []
    # The browser has fonts for more scripts than Matplotlib, and can wrap a long label.
    if not all(text.isascii() and len(text) <= MAX_TICK_LABEL_LENGTH for text in texts):
        key = [(str(number), text) for number, text in enumerate(texts, start=1)]
        texts = [number for number, _ in key]
    png = render_png(draw_score_heatmap(scores, texts).figure)
    alt_text = f"Heat map of the match scores among {format_count(len(texts), 'sample')} in {name}"
    explanation = (
        "Each row is a record in this file, and each column a sample as the other files know it. "
        "Blue means the same sample, orange a different one, and grey no evidence. A correct "
        "label would be blue on the outlined diagonal; a swap is two blue cells mirrored across "
        f"it. Shown: {format_count(len(texts), 'sample')}, most suspect first."
    )
    if key:
        explanation += " The list below the picture gives the label for each number."
    heading = f"Scores among the flagged samples in {name}"
    return Section(heading, explanation, picture=Picture(png, alt_text), definitions=key)


def _describe_all_samples(png: bytes, n_flagged: int) -> Section:
    """Return the scatter plot ``png`` of every sample's scores."""
    explanation = (
        "Each point is a sample. The farther right, the better its own records agree; the higher, "
        "the better one of them matches another sample. On the dotted line the two are equal. "
        "Mixed-up samples lie far to its upper left; a correct one may lie just above it."
    )
    if n_flagged:
        explanation += " Flagged samples are coloured, and a line joins each to its partner."
    if n_flagged > MAX_LABELLED_MIXUPS:
        explanation += " They are too many to label here."
    alt_text = f"Scatter plot of each sample's own score and best other score; {n_flagged} flagged"
    return Section("All samples", explanation, picture=Picture(png, alt_text))


def _describe_undecided(undecided: pd.DataFrame) -> Section:
    """Return the table of the samples whose verdict is "cannot tell"."""
    headers = {"object": "Sample", "probability": "Probability", "rival": "Best other match"}
    return Section(
        "Samples for which the audit cannot tell",
        "These are not flagged, but the evidence is too weak to clear them. Those with the highest "
        "probability of a wrong label come first.",
        table=format_table(undecided, headers, "audit.csv"),
    )


def _describe_others(others: pd.DataFrame) -> Section:
    """Return the table of the unflagged samples that are duplicated, or in one file only."""
    has_other_partner = others.best_partner.astype("string") != others.object.astype("string")
    rows = others.assign(best_partner=others.best_partner.where(has_other_partner))
    headers = {
        "object": "Sample",
        "verdict": "Verdict",
        "identical_to": "Identical to",
        "best_partner": "Matches",
    }
    return Section(
        "Other samples",
        "These are not flagged, but are missing from the other files or duplicate another record.",
        table=format_table(rows, headers, "audit.csv"),
        definitions=_define_verdicts(others),
    )
