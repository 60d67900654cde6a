"""Run the notebooks and build the site in _build/html."""

import argparse
import sys
from collections.abc import Collection, Sequence
from pathlib import Path

from book.chapters import run_chapters
from book.execute import BookError
from book.pages import PROJECT_ROOT, build_site, get_notebook_paths, read_table_of_contents


def create_parser(page_names: Collection[str], root: Path) -> argparse.ArgumentParser:
    """Return the argument parser for the book in ``root``; ``--only`` accepts ``page_names``."""
    parser = argparse.ArgumentParser(prog="python -m book.build", description=__doc__)
    parser.add_argument(
        "--only",
        nargs="+",
        default=[],
        choices=page_names,
        metavar="PAGE",
        help="run and check only these pages (such as smacof or verdicts); "
        "other notebooks keep their last run in the same output directory, or get a placeholder",
    )
    parser.add_argument(
        "--out", type=Path, default=root, metavar="DIR", help="build in DIR/_build/html instead"
    )
    parser.add_argument("--small", action="store_true", help="use the small sizes; needs --out")
    parser.add_argument("--all", action="store_true", help="rerun unchanged notebooks too")
    parser.add_argument("--no-site", action="store_true", help="stop after running the notebooks")
    parser.add_argument(
        "--require-data", action="store_true", help="fail rather than draw recorded results"
    )
    return parser


def main(argv: Sequence[str] | None = None, root: Path = PROJECT_ROOT) -> None:
    """Build the book in ``root``, and exit with an error message if any step fails."""
    pages = read_table_of_contents(root)
    pages_by_name = {Path(page).name: page for page in pages}
    parser = create_parser(pages_by_name, root)
    options = parser.parse_args(argv)
    output_directory = options.out.resolve()
    if options.small and output_directory == root and not options.no_site:
        parser.error("--small needs --out: the numbers of a small run must not be published")

    preview_pages = [pages_by_name[name] for name in options.only]
    runs_directory = output_directory / "_build" / "runs" / ("small" if options.small else "full")
    notebook_paths = get_notebook_paths(root, preview_pages or pages)
    failures = run_chapters(
        notebook_paths,
        runs_directory,
        small=options.small,
        require_data=options.require_data,
        reuse_runs=not options.all,
    )
    if failures:
        messages = [f"notebooks/{name}.ipynb: {message}" for name, message in failures.items()]
        sys.exit("\n\n".join(messages))
    if options.no_site:
        print(f"The executed notebooks are in {runs_directory}")
        return
    try:
        site_directory = build_site(root, runs_directory, output_directory, preview_pages)
    except BookError as error:
        sys.exit(str(error))
    print(f"Open {site_directory / 'index.html'}")


if __name__ == "__main__":
    main()
