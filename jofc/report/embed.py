"""The findings of ``jofc embed``."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial.distance import pdist, squareform

from jofc.inputs.matrix import Matrix
from jofc.report.content import Findings, Picture, Quantity, Section, format_count, format_table

MAX_ERROR_OBJECTS = 1000  # above it, the distance error is estimated from evenly spaced objects
N_WORST_OBJECTS = 10
# The errors that a model may have, by attribute name without the underscore.
ERROR_MEANINGS = {
    "stress": "Kruskal's stress-1, the method's own measure of misfit; 0 is an exact fit.",
    "relative_fidelity": (
        "Mean squared error of the distances within each file, as a share of the mean squared "
        "dissimilarity."
    ),
    "relative_commensurability": (
        "Mean squared distance between the points of one sample, on the same scale. It can be "
        "small even for unrelated files: “jofc tradeoff” tests whether they are related."
    ),
}


def summarize_embedding(
    model: Any, Ds: Sequence[Matrix], names: Sequence[str], png: bytes, n_placed: int
) -> Findings:
    """Return the findings of ``model``, fitted to the matrices ``Ds`` of the conditions ``names``.

    ``png`` is the content of embedding.png, which has ``n_placed`` points of unshared samples too.
    """
    embeddings = model.embedding_ if isinstance(model.embedding_, list) else [model.embedding_]
    errors = list(map(_compute_distance_error, embeddings, Ds, strict=True))
    sections = [_describe_map(model, len(embeddings), png, n_placed)]
    if len(embeddings) > 1:
        sections.append(_describe_disagreement(embeddings, model.labels_))
    elif hasattr(model, "stress_per_point"):
        sections.append(_describe_point_stress(model.stress_per_point(Ds[0])))

    error_range = " to ".join(dict.fromkeys([f"{min(errors):.0%}", f"{max(errors):.0%}"]))
    weight = f", with a weight of {model.w_:.3g} on agreement" if hasattr(model, "w_") else ""
    placed = ""
    if n_placed:
        placed = f" The map adds {format_count(n_placed, 'record')} of samples that a file lacks."
    return Findings(
        title="Map of the samples",
        answer=(
            f"{len(Ds[0]):,} samples are mapped in "
            f"{format_count(model.n_components_, 'dimension')}, "
            f"with an error of {error_range} in their distances.{placed}"
        ),
        background=(
            "Each sample gets a point for each file, so that the distances between points follow "
            f"the dissimilarities between samples. The method is {type(model).__name__}{weight}."
        ),
        power_heading="Errors",
        power=_describe_errors(model, errors, names),
        sections=sections,
    )


def _compute_distance_error(points: np.ndarray, D: Matrix) -> float:
    """Return the relative RMS error of the distances among ``points``, at their best scale.

    Unlike the models' own errors, this one is defined for every method.
    """
    n = len(points)
    point_indices = np.linspace(0, n - 1, min(n, MAX_ERROR_OBJECTS)).round().astype(int)
    dissimilarities = squareform(D.values[np.ix_(point_indices, point_indices)], checks=False)
    is_observed = ~np.isnan(dissimilarities)
    distances = pdist(_scale_to_unit(points[point_indices]))[is_observed]
    targets = _scale_to_unit(dissimilarities[is_observed].astype(float))
    norm_product = np.linalg.norm(distances) * np.linalg.norm(targets)
    cosine = distances @ targets / (norm_product or 1)
    return float(np.sqrt(max(1 - cosine**2, 0)))


def _scale_to_unit(values: np.ndarray) -> np.ndarray:
    """Return ``values`` over their largest absolute value, so that no square overflows."""
    return values / (np.abs(values).max(initial=0) or 1)


def _describe_errors(model: Any, errors: Sequence[float], names: Sequence[str]) -> list[Quantity]:
    """Return each condition's distance error, followed by the errors that ``model`` reports."""
    meaning = (
        "How far the map's distances are from the file's dissimilarities, as a root mean square "
        "relative to their size, after rescaling. 0% is an exact map."
    )
    if model.n_features_in_ > MAX_ERROR_OBJECTS:
        meaning += f" Estimated from {MAX_ERROR_OBJECTS:,} samples."
    quantities = [
        Quantity(f"{error:.0%}", f"distance error for {name}", "" if index else meaning)
        for index, (name, error) in enumerate(zip(names, errors, strict=True))
    ]
    for name, meaning in ERROR_MEANINGS.items():
        if hasattr(model, f"{name}_"):
            value = getattr(model, f"{name}_")
            quantities.append(Quantity(f"{value:.4g}", name.removeprefix("relative_"), meaning))
    return quantities


def _describe_map(model: Any, n_conditions: int, png: bytes, n_placed: int) -> Section:
    """Return the scatter plot ``png`` of the embedding."""
    explanation = "Close points are similar samples; the axes have no meaning of their own."
    if n_conditions > 1:
        explanation += " Each file has its own marker, and a line joins the points of one sample."
    if n_placed:
        explanation += (
            " Hollow points are samples that some file lacks. They were placed after the fit, by"
            " their dissimilarities to the shared samples, and have no part in the errors."
        )
    if model.n_components_ > 2:
        explanation += f" Only the first 2 of the {model.n_components_} dimensions are drawn."
    explanation += " Every point is in coordinates.csv."
    alt_text = f"Scatter plot of the map of {model.n_features_in_:,} samples"
    return Section("The map", explanation, picture=Picture(png, alt_text))


def _describe_disagreement(embeddings: Sequence[np.ndarray], labels: pd.Index | None) -> Section:
    """Return the table of the objects whose points in the ``embeddings`` lie farthest apart."""
    points = _scale_to_unit(np.array(embeddings))
    pair_distances = [np.linalg.norm(a - b, axis=1) for a, b in combinations(points, 2)]
    rms_distance = np.sqrt(2 * points.var(axis=1, ddof=1).sum(axis=1).mean())
    distances = pd.Series(np.max(pair_distances, axis=0) / (rms_distance or 1), labels)
    worst = distances.nlargest(N_WORST_OBJECTS).rename_axis("object")
    rows = worst.reset_index(name="relative_distance")
    return Section(
        "Samples on which the files agree least",
        "The largest distance between a sample's own points, where 1 is the typical distance "
        "between two samples. The fit draws these points together even if a label is wrong, so a "
        "small distance does not confirm a label: “jofc audit” checks that.",
        table=format_table(rows, {"object": "Sample", "relative_distance": "Distance"}),
    )


def _describe_point_stress(stress_percentages: pd.Series) -> Section:
    """Return the table of the objects with the largest ``stress_percentages``."""
    worst = stress_percentages.nlargest(N_WORST_OBJECTS).rename_axis("object")
    rows = worst.reset_index(name="stress_percent")
    return Section(
        "Samples that the map fits worst",
        "Each sample's share of the total squared error. If all fitted equally well, each would "
        f"have {100 / len(stress_percentages):.2g}%. Positions with a much larger share are the "
        "least reliable.",
        table=format_table(rows, {"object": "Sample", "stress_percent": "Share of the error"}),
    )
