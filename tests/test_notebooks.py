"""Every chapter is committed without outputs, is plain Markdown, and runs at small size."""

import re
from collections import Counter

import papermill
import pytest
from pybtex.database import parse_file

from book.execute import get_tags, parse_default_parameters, read_notebook
from book.fields import FIELD_PATTERN
from book.markup import CITATION_PATTERN
from book.pages import PROJECT_ROOT
from tests.small_book import (
    CHAPTER_PATHS,
    MYST_MARKUP_PATTERN,
    SMALL_BOOK_GROUP,
    iter_markdown,
    run_small_chapters,
)

GREEK_LETTER_PATTERN = re.compile(
    r"\\(.*[ea]ta|alpha|.*mma|(var)?epsilon|kappa|.amb?da|.elta|mu|rho|sigma|tau|.*phi)$"
)
parametrize_chapters = pytest.mark.parametrize("path", CHAPTER_PATHS, ids=lambda path: path.stem)


def read_source(path, cell_type=None):
    """Return the joined source of a notebook's cells, or only of those of ``cell_type``."""
    cells = read_notebook(path).cells
    return "\n".join(cell.source for cell in cells if cell_type in (None, cell.cell_type))


def find_math_symbols(markdown):
    """Return the set of Latin letters and Greek letter commands in the formulas of ``markdown``."""
    formulas = markdown.replace("$$", "$").split("$")[1::2]
    tex = re.sub(r"\\(text|operatorname|begin|end)\{[^}]*\}", "", " ".join(formulas))
    tokens = re.findall(r"\\[a-zA-Z]+|[a-zA-Z]", tex)
    return {token for token in tokens if len(token) == 1 or GREEK_LETTER_PATTERN.match(token)}


def test_table_of_contents_lists_every_notebook():
    assert set((PROJECT_ROOT / "notebooks").glob("*.ipynb")) == set(CHAPTER_PATHS)


@parametrize_chapters
def test_chapter_is_committed_without_outputs(path):
    for cell in read_notebook(path).cells:
        assert not cell.get("outputs")
        assert cell.get("execution_count") is None


@parametrize_chapters
def test_chapter_contains_no_myst_markup(path):
    sources = [cell.source for cell in read_notebook(path).cells]
    assert not [source for source in sources if MYST_MARKUP_PATTERN.search(source)]


def test_citations_match_bibliography_and_reference_list():
    entries = parse_file(PROJECT_ROOT / "book/references.bib").entries
    citation_count = 0
    for path in CHAPTER_PATHS:
        source = read_source(path)
        citations = CITATION_PATTERN.findall(source)
        assert len(citations) == source.count("(#References")
        reference_list = read_notebook(path).cells[-1].source
        for link_text, key in citations:
            authors = next(iter(entries[key].persons.values()))
            surname = authors[0].last_names[-1].strip("{}")
            year = entries[key].fields["year"]
            assert surname in link_text
            assert year in link_text
            assert re.search(rf"^- .*{surname}.* \({year}\)", reference_list, re.MULTILINE), key
        citation_count += len(citations)
    assert citation_count > 50


@parametrize_chapters
def test_chapter_links_resolve_in_jupyter(path):
    source = read_source(path)
    for target_name, anchor in re.findall(r"\]\((\w+\.ipynb)?#([^)\s]+)", source):
        target_source = read_source(path.with_name(target_name or path.name))
        headings = re.findall(r"^#+ (.*)", target_source, re.MULTILINE)
        assert anchor in [heading.replace(" ", "-") for heading in headings]
    # A linked prose page must have no fields, because only the site build fills them.
    for page in re.findall(r"\]\((\.\./book/[\w/]+\.md)", source):
        assert "{{" not in (path.parent / page).read_text("utf-8")


@parametrize_chapters
def test_notation_page_defines_every_symbol(path):
    notation = (PROJECT_ROOT / "book/notation.md").read_text("utf-8")
    general_notation, _, chapter_table = notation.partition("| Chapter |")
    chapter_rows = [row for row in chapter_table.splitlines() if f"/{path.name})" in row]
    defined_symbols = find_math_symbols(" ".join([general_notation, *chapter_rows]))
    used_symbols = find_math_symbols(read_source(path, "markdown"))
    assert used_symbols - defined_symbols == set()


def test_quoted_number_has_same_format_on_all_pages():
    text = "".join(page.read_text("utf-8") for page in (PROJECT_ROOT / "book").glob("*.md"))
    distinct_fields = set(FIELD_PATTERN.findall(text))
    format_counts = Counter((chapter, name) for chapter, name, _ in distinct_fields)
    assert len(format_counts) > 20
    assert [field for field, count in format_counts.items() if count > 1] == []


@parametrize_chapters
def test_papermill_detects_every_parameter(path):
    defaults = parse_default_parameters(read_notebook(path))
    assert set(papermill.inspect_notebook(path)) == set(defaults)


@parametrize_chapters
def test_relative_data_paths_are_parameters(path):
    # book.run adapts only those to the working directory.
    for cell in read_notebook(path).cells:
        if cell.cell_type == "code" and "parameters" not in get_tags(cell):
            assert "../data" not in cell.source


@parametrize_chapters
def test_require_data_defaults_to_false(path):
    defaults = parse_default_parameters(read_notebook(path))
    assert defaults.get("require_data", False) is False


@SMALL_BOOK_GROUP
@parametrize_chapters
def test_chapter_runs_at_small_size(path, tmp_path_factory):
    runs = run_small_chapters(tmp_path_factory.getbasetemp())
    if path.stem in runs.failures:
        pytest.fail(runs.failures[path.stem], pytrace=False)
    executed = read_notebook(runs.directory / path.name)
    assert not MYST_MARKUP_PATTERN.search("\n".join(iter_markdown(executed)))
