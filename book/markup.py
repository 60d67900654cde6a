"""Convert an executed notebook, written for Jupyter, to a MyST page of the site.

Chapters are plain Markdown and plain cells. Their tags select the conversion:

- `prose`: a code cell that outputs Markdown. Its text becomes part of the page.
- `caption`: Markdown, typed or output, that becomes the caption of the figure above it.
- `solution`: a code cell that is collapsed together with its output.
- `parameters`, `imports`: a code cell whose input is collapsed.
- `claims`: the chapter's self-check, which the site omits.
- `references`: the works cited, which the site replaces by its bibliography.
"""

import copy
import re

import nbformat
from nbformat import NotebookNode

from book.execute import get_tags

# Groups: the link text and the BibTeX key.
CITATION_PATTERN = re.compile(r"\[([^\[\]]+)\]\(#References '(\w+)'\)")
# Groups: the link target up to and including "#", and the anchor.
SECTION_LINK_PATTERN = re.compile(r"(\]\((?:\w+\.ipynb)?#)([^)\s]+)\)")
MATH_OR_CODE_PATTERN = re.compile(r"(\$\$.*?\$\$|\$.*?\$|```.*?```|`.*?`)", re.DOTALL)
EQUATION_TAG_PATTERN = re.compile(r"\\tag\{(\d+)\}")
EQUATION_REFERENCE_PATTERN = re.compile(r"\((\d+)\)")
# For each chapter tag that collapses a cell, the MyST-NB tag that does so.
COLLAPSE_TAGS = {"parameters": "hide-input", "imports": "hide-input", "solution": "hide-cell"}
# What a collapsed cell is called, by the first of these types that it outputs.
CODE_TITLES = {"image/png": "code of this figure", "text/html": "code of this result"}


def convert_notebook(notebook: NotebookNode, chapter_name: str) -> NotebookNode:
    """Return a copy of the executed ``notebook`` in the MyST-NB form that Jupyter Book renders.

    Cells tagged "references" or "claims" are dropped, a "caption" cell becomes the caption of the
    preceding figure, and a "prose" cell becomes a Markdown cell.
    """
    page = copy.deepcopy(notebook)
    equation_numbers = {
        number for cell in page.cells for number in EQUATION_TAG_PATTERN.findall(cell.source)
    }
    cells: list[NotebookNode] = []
    for cell in page.cells:
        tags = get_tags(cell)
        if "references" in tags:
            continue
        if "caption" in tags:
            text = convert_markdown(_get_markdown(cell), equation_numbers)
            caption = text.strip().removeprefix("**Figure.**").strip()
            figure_options = {"caption": caption, "name": f"{chapter_name}-{len(cells)}"}
            cells[-1].metadata.setdefault("mystnb", {})["figure"] = figure_options
        elif "prose" in tags or cell.cell_type == "markdown":
            text = convert_markdown(_get_markdown(cell), equation_numbers)
            cells.append(nbformat.v4.new_markdown_cell(text))
        elif "claims" not in tags:
            _add_collapse_metadata(cell)
            cells.append(cell)
    page.cells = cells
    return page


def convert_markdown(text: str, equation_numbers: set[str]) -> str:
    """Return ``text`` with MyST citations, Sphinx section anchors and linked equation numbers."""
    text = CITATION_PATTERN.sub(_convert_citation, text)
    text = SECTION_LINK_PATTERN.sub(_convert_section_link, text)
    text = text.replace("](../CITATION.cff)", "](../book/index.md#cite-it)")
    return _link_equations(text, equation_numbers)


def _convert_citation(match: re.Match[str]) -> str:
    """Return the MyST role for a citation link whose text is "Name (year)" or "Name, year"."""
    link_text, bibtex_key = match.groups()
    style = "t" if link_text.endswith(")") else "alp"
    return f"{{cite:{style}}}`{bibtex_key}`"


def _convert_section_link(match: re.Match[str]) -> str:
    """Return a link target with Sphinx's anchor: Jupyter's, in lower case without punctuation."""
    prefix, jupyter_anchor = match.groups()
    sphinx_anchor = re.sub(r"[^\w-]", "", jupyter_anchor.lower())
    return f"{prefix}{sphinx_anchor})"


def _link_equations(text: str, equation_numbers: set[str]) -> str:
    """Return ``text`` with an anchor at each numbered equation, and a link at each reference."""

    def link_reference(match: re.Match[str]) -> str:
        """Return a link for a number in parentheses, if an equation has that number."""
        if match[1] not in equation_numbers:
            return match[0]
        return f'<a href="#equation-{match[1]}">{match[0]}</a>'

    # The even-indexed parts are prose, and the odd-indexed ones are maths or code.
    parts = MATH_OR_CODE_PATTERN.split(text)
    parts[::2] = [EQUATION_REFERENCE_PATTERN.sub(link_reference, part) for part in parts[::2]]
    for index, part in enumerate(parts):
        tag_match = EQUATION_TAG_PATTERN.search(part)
        if tag_match:
            parts[index] = f'<div id="equation-{tag_match[1]}"></div>\n\n{part}'
    return "".join(parts)


def _get_markdown(cell: NotebookNode) -> str:
    """Return the source of a Markdown cell, or the Markdown outputs of a code cell."""
    if cell.cell_type == "markdown":
        return cell.source
    return "\n\n".join(output.data["text/markdown"] for output in cell.outputs)


def _add_collapse_metadata(cell: NotebookNode) -> None:
    """Add MyST-NB's collapse tag to ``cell`` if ``COLLAPSE_TAGS`` has one, and title its fold."""
    title = _get_code_title(cell)
    for tag, collapse_tag in COLLAPSE_TAGS.items():
        if tag in get_tags(cell):
            cell.metadata.tags.append(collapse_tag)
            title = tag
    prompts = {"code_prompt_show": f"Show the {title}", "code_prompt_hide": f"Hide the {title}"}
    cell.metadata.setdefault("mystnb", {}).update(prompts)


def _get_code_title(cell: NotebookNode) -> str:
    """Return what the code of ``cell`` is called, from the types of its outputs."""
    mime_types = {mime_type for output in cell.outputs for mime_type in output.get("data", {})}
    titles = (title for mime_type, title in CODE_TITLES.items() if mime_type in mime_types)
    return next(titles, "code of this computation")
