"""Rendering of a command's findings, inputs, warnings and versions as one HTML file."""

import base64
import platform
import re
import shlex
import struct
from collections.abc import Sequence
from importlib.metadata import version
from typing import NamedTuple

import jinja2

import jofc
from jofc.io.study import Study
from jofc.report.content import Findings, format_count

LIBRARIES = ("numpy", "scipy", "pandas", "scikit-learn", "numba", "matplotlib")
PNG_WIDTH_OFFSET = 16  # of the width in a PNG file, in bytes
# Matplotlib warns once for each character, which would bury the warnings about the data.
FONT_WARNING_PATTERN = re.compile(r"Glyph \d+ .* missing from font")
DISPLAY_SCALE = 0.6  # CSS pixels for each pixel of a picture


class Run(NamedTuple):
    """How a command was called, and what it read, printed and wrote."""

    arguments: Sequence[str]  # as typed, without the program's name
    study: Study
    new_files: Sequence[str]
    sheets: Sequence[str]
    warnings: Sequence[str]
    output_filenames: Sequence[str]


class LeftOutList(NamedTuple):
    """The ``names`` of the unused rows or columns of a file."""

    description: str
    names: list[str]


def render_report(findings: Findings, run: Run) -> bytes:
    """Return the report as UTF-8. It depends on neither the time nor the working directory."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("jofc.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["data_uri"] = _make_data_uri
    environment.filters["display_width"] = _compute_display_width
    messages = list(dict.fromkeys(run.warnings))
    html = environment.get_template("report.html.jinja").render(
        findings=findings,
        files=run.study.files,
        warnings=[text for text in messages if not FONT_WARNING_PATTERN.match(text)],
        font_warnings=[text for text in messages if FONT_WARNING_PATTERN.match(text)],
        inputs=_describe_inputs(run),
        left_out=_list_left_out(run.study),
        command_words=[shlex.quote(word) for word in ("jofc", *run.arguments)],
        output_filenames=run.output_filenames,
        versions=_get_versions(),
    )
    return html.encode("utf-8", "backslashreplace")  # a file name may contain surrogates


def _make_data_uri(png: bytes) -> str:
    """Return the image ``png`` as a data URI."""
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def _compute_display_width(png: bytes) -> int:
    """Return the width of ``png`` in CSS pixels, so that text has one size in all pictures."""
    (width,) = struct.unpack_from(">I", png, PNG_WIDTH_OFFSET)
    return round(DISPLAY_SCALE * width)


def _describe_inputs(run: Run) -> list[str]:
    """Return a line for each input. ``Study.summary`` covers only the tables of measurements."""
    study = run.study
    lines = list(study.summary)
    for index, D in enumerate(study.Ds):
        if study.measurements[index] is not None:
            continue
        line = f"{study.files[index]}: dissimilarities among {len(D):,} samples."
        n_missing = D.isna().to_numpy().sum()
        if n_missing:
            line += f" {100 * n_missing / (D.size - len(D)):.3g}% of the pairs are missing."
        lines.append(line)
        if run.new_files:
            new_count = format_count(len(study.Rs[index]), "new sample")
            lines.append(f"{run.new_files[index]}: dissimilarities of {new_count} to those.")
    return lines + [f"{sheet}: a sample sheet." for sheet in run.sheets]


def _list_left_out(study: Study) -> list[LeftOutList]:
    """Return the non-empty lists of unused rows and columns of each file."""
    return [
        LeftOutList(f"{format_count(len(names), axis.removesuffix('s'))} of {file}", names)
        for file, names_by_axis in study.left_out.items()
        for axis, names in names_by_axis.items()
        if names
    ]


def _get_versions() -> dict[str, str]:
    """Return the versions of jofc, Python and the LIBRARIES, by name."""
    versions = {"jofc": jofc.__version__, "Python": platform.python_version()}
    return versions | {library: version(library) for library in LIBRARIES}
