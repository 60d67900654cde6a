"""Check the external URLs and DOIs in the book's sources, using only the standard library."""

import re
import sys
from collections.abc import Iterable
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

SOURCE_GLOBS = ("*.md", "book/**/*.md", "book/*.bib", "data/*.md", "notebooks/*.ipynb")
# Each key is the prefix that turns a match of its pattern into a URL.
LINK_PATTERNS = {
    "": r"https?://[^\s\"<>)}\\]+",
    "https://doi.org/": r"(?:doi = \{|doi:)([^\s}]*[^\s};.,])",
    "https://arxiv.org/abs/": r"(?:eprint = \{|arXiv:)([\d.]*\d)",
}
# Publishers return these to scripts for pages that exist.
IGNORED_STATUS_CODES = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN, HTTPStatus.TOO_MANY_REQUESTS)


def find_urls(root: Path) -> list[str]:
    """Return the sorted URLs of all external links, DOIs and arXiv IDs in the book in ``root``."""
    paths = [path for glob in SOURCE_GLOBS for path in root.glob(glob)]
    text = "\n".join(path.read_text("utf-8") for path in paths)
    urls: set[str] = set()
    for prefix, pattern in LINK_PATTERNS.items():
        urls.update(prefix + match for match in re.findall(pattern, text))
    return sorted(urls)


def find_broken_links(urls: Iterable[str], timeout: float = 30) -> list[str]:
    """Request each URL, and return a "URL: error" message for each request that fails."""
    messages = []
    for url in urls:
        request = Request(url, headers={"User-Agent": "jofc link check"})
        try:
            urlopen(request, timeout=timeout).close()
        except HTTPError as error:
            error.close()  # it holds the response
            if error.code not in IGNORED_STATUS_CODES:
                messages.append(f"{url}: {error}")
        except (OSError, HTTPException) as error:
            messages.append(f"{url}: {error}")
    return messages


def main() -> None:
    """Check the book's links, and exit with an error message if any is broken."""
    urls = find_urls(Path(__file__).parent.parent)
    messages = find_broken_links(urls)
    if messages:
        sys.exit("\n".join(messages))


if __name__ == "__main__":
    main()
