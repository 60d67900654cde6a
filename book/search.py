"""Index the site for Pagefind: its prose only, with formulas as plain text."""

import json
import re
import subprocess
import sys
import tempfile
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from bs4 import BeautifulSoup

UNINDEXED_SELECTOR = (
    ".cell_input, .output, summary, div.math, pre, .headerlink, .toctree-wrapper, .sig-param"
)
LOOKUP_PAGE_PREFIXES = ("book/reference", "book/verdicts", "book/bibliography", "book/notation")
LOOKUP_PAGE_WEIGHT = 0.3  # ranks these pages below the chapters, whose weight is 1
DEFINITION_WEIGHT = 7  # that of a page's title
MAX_TERM_WORDS = 3  # longer bold text is a finding, not a term that is being defined
TEX_SYMBOLS = {"times": "×", "le": "≤", "ge": "≥", "dots": "…"}
API_HEADING_PATTERN = re.compile(r'<h5[^>]* id="(jofc\.[\w.]+)"')


def build_search_index(site_directory: Path, pages: Sequence[str]) -> None:
    """Write the Pagefind index of ``pages``, and names.json, to ``site_directory``.

    names.json maps each API name to its page, so that the search lists an exact match first.
    """
    pages_by_api_name: dict[str, str] = {}
    with tempfile.TemporaryDirectory() as staging_directory:
        for page in pages:
            weight = LOOKUP_PAGE_WEIGHT if page.startswith(LOOKUP_PAGE_PREFIXES) else 1
            html = extract_indexable_html(site_directory / f"{page}.html", weight)
            staged_path = Path(staging_directory, f"{page}.html")
            staged_path.parent.mkdir(parents=True, exist_ok=True)
            staged_path.write_text(html, encoding="utf-8")
            pages_by_api_name |= dict.fromkeys(API_HEADING_PATTERN.findall(html), page)
        (site_directory / "names.json").write_text(json.dumps(pages_by_api_name))
        index_directory = site_directory / "pagefind"
        options = ["--site", staging_directory, "--output-path", str(index_directory), "--quiet"]
        subprocess.run(
            [sys.executable, "-m", "pagefind", *options], check=True, capture_output=True
        )


def extract_indexable_html(page_path: Path, weight: float) -> str:
    """Return an HTML document with only the page's prose, and the Pagefind ranking ``weight``."""
    article = BeautifulSoup(page_path.read_bytes(), "html.parser").select("article")[0]
    for element in article.select(UNINDEXED_SELECTOR):
        element.extract()
    for formula in article.select("span.math"):
        formula.replace_with(convert_tex_to_text(formula.text))
    # Pagefind links only to headings that have an id, so API signatures become headings, and
    # each section's id moves to its heading.
    for signature in article.select("dt.sig[id]"):
        signature.name = "h5"
        signature.string = str(signature["id"]).removeprefix("jofc.")
    for section in article.select("section[id]"):
        heading = section.select("h1, h2, h3, h4")[0]
        heading["id"] = section.attrs.pop("id")
    if weight != 1:
        article["data-pagefind-weight"] = str(weight)
    else:
        for term in article.select("strong"):
            if len(term.text.split()) <= MAX_TERM_WORDS:
                term["data-pagefind-weight"] = str(DEFINITION_WEIGHT)
    return f'<html lang="en"><meta charset="utf-8"><body>{article}</body></html>'


def convert_tex_to_text(tex: str) -> str:
    """Return ``tex`` with known commands as Unicode symbols, and all other TeX markup removed."""
    text = re.sub(r"\\([a-zA-Z]+)", _convert_tex_command, tex)
    return re.sub(r"\\.|[{}_^]", "", text)


def _convert_tex_command(match: re.Match[str]) -> str:
    """Return the Unicode symbol for a matched TeX command, or "" if none is known."""
    command = match[1]
    letter_name = command.replace("lambda", "lamda")  # Unicode's spelling
    try:
        return unicodedata.lookup(f"GREEK SMALL LETTER {letter_name}")
    except KeyError:
        return TEX_SYMBOLS.get(command, "")
