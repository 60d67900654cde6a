"""The inputs and outputs that every command has."""

import argparse
import sys
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import jofc

if TYPE_CHECKING:
    from jofc.report.content import Findings

_REPORT_FILENAME = "report.html"


class CommandIO:
    """The input files, progress messages and result files of one command.

    Attributes
    ----------
    study : Study
        The content of the input files.
    show_progress : bool
        True in a terminal, unless ``--quiet`` is given.
    """

    def __init__(
        self,
        options: argparse.Namespace,
        output_filenames: list[str],
        sheets: Sequence[str | None] = (),
        **study_options: Any,
    ) -> None:
        """Check that the outputs can be written, and only then read the files and ``sheets``."""
        from jofc.io.study import list_sheet_files

        self.options = options
        self.show_progress = sys.stderr.isatty() and not options.quiet
        new_files = getattr(options, "new", [])
        self.new_files = new_files
        self.sheets = list_sheet_files([*sheets, options.ids])
        self.input_files = [*options.files, *new_files, *self.sheets]
        jofc.results.check_folder(
            options.out, [*output_filenames, _REPORT_FILENAME], self.input_files, options.overwrite
        )

        self.print_progress(f"Reading {', '.join(options.files + new_files)}")
        warnings.filterwarnings("ignore", "Left out of ")  # the summary below names the same lines
        self.study = jofc.Study(
            options.files,
            new=new_files,
            measure=options.measure,
            samples=options.samples,
            layout=options.layout,
            id_pattern=options.id_pattern,
            ids=options.ids,
            sheets=sheets,
            **study_options,
        )
        for line in self.study.summary:
            print(line)

    def print_progress(self, message: str) -> None:
        """Print ``message`` to standard error, if progress is shown."""
        if self.show_progress:
            print(message, file=sys.stderr, flush=True)

    def write_results(self, results: dict[str, Any], findings: Findings) -> list[str]:
        """Write ``results`` and the report, and return lines on the files removed and written.

        Figures must be rendered already, so that the report has the warnings of their rendering.
        """
        from jofc.report.render import Run, render_report

        run = Run(
            arguments=self.options.arguments,
            study=self.study,
            new_files=self.new_files,
            sheets=self.sheets,
            warnings=self.options.warning_messages,
            output_filenames=list(results),
        )
        results = results | {_REPORT_FILENAME: render_report(findings, run)}
        output_directory = self.options.out
        overwrite = self.options.overwrite
        removed_paths = jofc.results.check_folder(
            output_directory, results, self.input_files, overwrite
        )
        jofc.results.save(output_directory, results, self.input_files, overwrite)
        lines = []
        if removed_paths:
            removed_names = ", ".join(path.name for path in removed_paths)
            lines.append(f"Removed the earlier results {removed_names}.")
        lines.append(f"Wrote {', '.join(results)} to {output_directory}.")
        return lines
