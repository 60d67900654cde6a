"""``jofc embed``. Heavy imports are inside the functions, so that ``--help`` imports no NumPy."""

import argparse
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import jofc
from jofc.cli.command_io import CommandIO

if TYPE_CHECKING:
    from jofc.inputs.conditions import Conditions
    from jofc.inputs.matrix import Matrix

# For each value of --method, the name of its class in jofc.
ESTIMATOR_NAMES = {
    "mds": "MDS",
    "classical": "ClassicalMDS",
    "jofc": "JOFC",
    "prm": "PrM",
    "cca": "CCA",
    "indscal": "INDSCAL",
    "distatis": "DISTATIS",
}
_SINGLE_MATRIX_METHODS = ("mds", "classical")
# The fitted attributes that are printed if the model has them, by the name that is printed.
_REPORTED_ATTRIBUTES = {
    "n_components": "n_components_",
    "w": "w_",
    "stress": "stress_",
    "fidelity": "relative_fidelity_",
    "commensurability": "relative_commensurability_",
}


def run_embed(options: argparse.Namespace) -> str:
    """Embed the files, write the coordinates and their plot, and return the summary."""
    from jofc.inputs.overlap import split_by_overlap
    from jofc.plots.html import render_png
    from jofc.report.embed import summarize_embedding

    method = _select_method(options)
    command_io = CommandIO(
        options, ["coordinates.csv", "embedding.png"], options.known, paired=not options.known
    )
    overlap = split_by_overlap(command_io.study.Ds, _read_known_pairs(command_io.study, options))
    Ds = overlap.shared
    _print_missing_percentages(options.files, Ds)

    model = getattr(jofc, ESTIMATOR_NAMES[method])(options.dimensions)
    if options.w == "auto":
        model.set_params(w=_choose_weight(Ds, options.dimensions, command_io.show_progress))
    elif options.w is not None:
        model.set_params(w=options.w)
    if "progress" in model.get_params():
        model.set_params(progress=command_io.show_progress)

    command_io.print_progress(f"Embedding {Ds.n:,} objects")
    names = jofc.results.condition_names(options.files)
    if method in _SINGLE_MATRIX_METHODS:
        embeddings = [model.fit(Ds[0]).embedding_]
        coordinates = jofc.results.coordinates_table(model, names)
        unshared = []
    else:
        tables = model.fit_transform_all(overlap)
        embeddings = model.embedding_
        coordinates = jofc.results.tabulate_all_coordinates(tables, names)
        unshared = [table[~table.shared].drop(columns="shared") for table in tables]
    n_placed = sum(map(len, unshared))

    jofc.plots.style()
    axes = jofc.plots.joint(
        embeddings,
        model.labels_,
        names if len(names) > 1 else (),
        unshared=unshared if n_placed else None,
    )
    png = render_png(axes.figure)
    lines = [_describe_embedding(model)]
    if n_placed:
        counts = " and ".join(f"{len(points):,} of {names[k]}" for k, points in enumerate(unshared))
        lines.append(f"Fitted {Ds.n:,} shared objects, and placed {counts}.")
    findings = summarize_embedding(model, Ds, names, png, n_placed)
    results = {"coordinates.csv": coordinates, "embedding.png": png}
    return "\n".join([*lines, *command_io.write_results(results, findings)])


def _select_method(options: argparse.Namespace) -> str:
    """Return the value of ``--method`` or its default; raise ValueError if the options conflict."""
    n_files = len(options.files)
    method = options.method or ("jofc" if n_files > 1 else "mds")
    if n_files > 1 and method in _SINGLE_MATRIX_METHODS:
        raise ValueError(f"--method {method} takes one file; use jofc for several.")
    if options.w is not None and method != "jofc":
        raise ValueError("--w applies only to --method jofc.")
    if options.known and n_files != 2:
        raise ValueError(f"--known pairs the objects of two files; got {n_files}.")
    return method


def _read_known_pairs(study: jofc.Study, options: argparse.Namespace) -> Any:
    """Return the distinct pairs in all the sheets of ``--known``, or None if there is no sheet."""
    if not options.known:
        return None
    pairs = [pair for sheet in options.known for pair in study.known(sheet) or []]
    return list(dict.fromkeys(pairs))


def _choose_weight(Ds: Conditions, n_components: int | str, progress: bool) -> float:
    """Return the weight with the highest held-out AUC, and print the evidence for it."""
    from jofc.scaling.classical import choose_dimension

    d = choose_dimension(n_components, Ds)
    table = jofc.compute_tradeoff(Ds, n_components=d, progress=progress)
    print(*table.attrs["summary"], sep="\n")
    return table.w[table.is_best].item()


def _print_missing_percentages(files: Sequence[str], Ds: Sequence[Matrix]) -> None:
    """Print the percentage of missing pairs for each matrix that has any."""
    for file, D in zip(files, Ds, strict=True):
        if D.n_missing_pairs:
            percentage = 100 * D.n_missing_pairs / (D.n_missing_pairs + D.n_observed_pairs)
            print(f"{file}: {percentage:.3g}% of the pairs are missing.")


def _describe_embedding(model: Any) -> str:
    """Return a line with the class of ``model`` and its main fitted attributes."""
    attributes = ", ".join(
        f"{name} {getattr(model, attribute):.4g}"
        for name, attribute in _REPORTED_ATTRIBUTES.items()
        if hasattr(model, attribute)
    )
    return f"{type(model).__name__}: {attributes}."
