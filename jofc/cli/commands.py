"""All commands except `embed`. Each takes the options, writes results and returns a summary.

The library is used through the lazy attributes of ``jofc``, and the report is imported inside
functions, so that ``--help`` imports no NumPy.
"""

import argparse
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import jofc
from jofc.cli.command_io import CommandIO
from jofc.inputs.options import (
    MAX_AUDIT_OBJECTS,
    MAX_PAIRING_OBJECTS,
    check_count,
    check_number,
)

if TYPE_CHECKING:
    import pandas as pd


def run_tradeoff(options: argparse.Namespace) -> str:
    """Compute the errors and the AUC over a grid of w and d, write them, and return the summary."""
    from jofc.plots.html import render_png
    from jofc.report.tradeoff import summarize_tradeoff

    if len(options.files) < 2:
        raise ValueError("Give two or more files, one for each way of measuring.")
    command_io = CommandIO(options, ["tradeoff.csv", "tradeoff.png"], [options.groups])
    Ds, _ = command_io.study.shared()
    groups = command_io.study.groups(options.groups, Ds[0].index) if options.groups else None
    table = jofc.compute_tradeoff(
        Ds,
        n_components=options.dimensions,
        w=options.w,
        groups=groups,
        progress=command_io.show_progress,
        random_state=options.seed,
    )
    jofc.plots.style()
    png = render_png(jofc.plots.draw_tradeoff(table))
    results = {"tradeoff.csv": table.set_index("method"), "tradeoff.png": png}
    written = command_io.write_results(results, summarize_tradeoff(table, png))
    return "\n".join([*table.attrs["summary"], *written])


def run_match(options: argparse.Namespace) -> str:
    """Fit a match test, write its results for the new objects, and return the summary."""
    from jofc.matching.roc import check_level
    from jofc.plots.html import render_png
    from jofc.report.match import summarize_match

    if len(options.new) != len(options.files) or len(options.files) < 2:
        raise ValueError("Give two or more files, and as many after --new, in the same order.")
    check_count("top", options.top)
    check_number("level", options.level, 0, 1, inclusive=False)
    output_filenames = ["candidates.csv", "selection.csv", "roc.csv", "roc.png"]
    if not options.unpaired:
        output_filenames.insert(0, "pairs.csv")
    command_io = CommandIO(options, output_filenames, [options.groups])
    Ds, Rs = command_io.study.shared()
    if not options.unpaired:
        _check_equal_row_counts(options.new, Rs)
        check_level(options.level, len(Ds[0]))
    groups = command_io.study.groups(options.groups, Ds[0].index) if options.groups else None

    command_io.print_progress(f"Choosing a test on {len(Ds[0]):,} objects")
    test = jofc.MatchTest(
        allow_missing=options.allow_missing,
        progress=command_io.show_progress,
        random_state=options.seed,
    )
    test.fit(Ds, groups=groups, new=Rs)

    auc_low, auc_high = test.auc_interval_
    auc_text = f"AUC {test.auc_:.3f} (95% interval {auc_low:.3f} to {auc_high:.3f})"
    method_name = type(test.method_).__name__
    lines = [f"Chose {method_name} and the {test.statistic_} statistic: held-out {auc_text}."]
    if test.groups_:
        n_related = sum(map(len, test.groups_))
        lines.append(f"Held {n_related} related objects out together; groups: {len(test.groups_)}.")

    names = jofc.results.condition_names(options.files)
    results: dict[str, Any] = {}
    if not options.unpaired:
        pairs = jofc.results.pairs_table(test, Rs, names, options.level)
        results["pairs.csv"] = pairs
        n_rejected = pairs.rejected.sum()
        n_tested = pairs.pvalue.count()
        lines.append(f"{n_rejected} of {n_tested} rejected as matches at level {options.level:g}.")
        if n_tested < len(pairs):
            lines.append(f"{len(pairs) - n_tested} more lack too many values, and have no p-value.")
    jofc.plots.style()
    results["candidates.csv"] = jofc.results.candidates_table(test, Rs, names, options.top)
    results["selection.csv"] = test.selection_.set_index("method")
    results["roc.csv"] = test.roc_.set_index("size")
    results["roc.png"] = render_png(jofc.plots.roc({f"held out: {auc_text}": test.roc_}).figure)
    if test.groups_ and groups is None:
        results["relatives.csv"] = jofc.results.relatives_table(test, test.method_.labels_)
    findings = summarize_match(
        test, results.get("pairs.csv"), results["candidates.csv"], options.level, results["roc.png"]
    )
    return "\n".join([*lines, *command_io.write_results(results, findings)])


def _check_equal_row_counts(files: Sequence[str], Rs: Sequence[pd.DataFrame]) -> None:
    """Raise ``ValueError`` if the tables of new objects differ in their number of rows."""
    if len({len(R) for R in Rs}) > 1:
        counts = ", ".join(f"{file} has {len(R)}" for file, R in zip(files, Rs, strict=True))
        raise ValueError(
            f"The files after --new must have equal numbers of rows: {counts}. "
            "To rank candidates only, pass --unpaired."
        )


def run_pair(options: argparse.Namespace) -> str:
    """Find each object's partner in the second file, write them, and return the summary."""
    from jofc.report.pair import summarize_pairing

    if len(options.files) != 2:
        raise ValueError("Give two files, one for each collection.")
    check_number("fdr", options.fdr, 0, 1)
    command_io = CommandIO(
        options, ["partners.csv"], [options.known], paired=False, max_samples=MAX_PAIRING_OBJECTS
    )
    pairing = jofc.Pairing(progress=command_io.show_progress, random_state=options.seed)
    pairing.fit(command_io.study.Ds, known=command_io.study.known(options.known))
    table = jofc.results.partners_table(pairing, options.fdr)

    n_known = len(pairing.known_)
    if "rank" in table:  # too few known pairs to calibrate probabilities
        lines = [f"{n_known:,} pairs known. Ranked the guesses, and accepted none."]
    else:
        lines = [
            f"{n_known:,} pairs known; when hidden, {pairing.recovered_:.0%} were found.",
            f"About {pairing.unpartnered_fraction_:.0%} of the other objects have no partner.",
            f"Accepted partners for {table.accepted.sum():,} of the other {len(table):,} objects, "
            f"at a false discovery rate of {options.fdr:g}.",
        ]
    names = jofc.results.condition_names(options.files)
    findings = summarize_pairing(pairing, table, names, options.fdr)
    return "\n".join([*lines, *command_io.write_results({"partners.csv": table}, findings)])


def run_audit(options: argparse.Namespace) -> str:
    """Audit the files for mislabelled samples, write the results, and return the summary."""
    from jofc.plots.html import render_png
    from jofc.report.audit import summarize_audit

    if len(options.files) < 2:
        raise ValueError("Give two or more files, one for each way of measuring.")
    command_io = CommandIO(
        options,
        ["audit.csv", "audit.png", "relabel.csv"],
        [options.batch],
        max_samples=MAX_AUDIT_OBJECTS,
    )
    study = command_io.study
    batch = options.batch and study.batches(options.batch)
    audit_result = jofc.audit(
        study, batch=batch, progress=command_io.show_progress, random_state=options.seed
    )
    names = jofc.results.condition_names(options.files)
    table = jofc.results.audit_table(audit_result, names)
    lines = _describe_audit(table, audit_result.attrs["power"])
    jofc.plots.style()
    png = render_png(jofc.plots.mixups(table).figure)
    corrections = jofc.results.relabel_table(audit_result, options.files, study.labels)
    results = {"audit.csv": table, "audit.png": png, "relabel.csv": corrections}
    findings = summarize_audit(audit_result, table, corrections, names, png)
    return "\n".join([*lines, *command_io.write_results(results, findings)])


def _describe_audit(table: pd.DataFrame, power: float) -> list[str]:
    """Return lines with the power, the verdict counts, and each flagged or duplicated sample."""
    from jofc.partners.audit.findings import FLAG_PROBABILITY

    verdict_counts = ", ".join(
        f"{count:,} {verdict}" for verdict, count in table.verdict.value_counts().items()
    )
    lines = [
        f"About {power:.0%} of swapped samples would be flagged.",
        f"Verdicts: {verdict_counts}.",
    ]
    is_reported = (table.probability > FLAG_PROBABILITY) | table.identical_to.notna()
    for label, row in table[is_reported].iterrows():
        fields = row[["best_partner", "wrong_in", "identical_to"]].dropna()
        details = "".join(
            f"; {column.replace('_', ' ')} {value}"
            for column, value in fields.items()
            if value != label
        )
        lines.append(f"  {label}: {row.verdict}, probability {row.probability:.2f}{details}")
    return lines
