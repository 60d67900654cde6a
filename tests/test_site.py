"""The site in a browser: the one in JOFC_SITE, or else one built from the small-size runs."""

import contextlib
import os
import re
from pathlib import Path

import nbformat
import numpy as np
import pytest
from bs4 import BeautifulSoup
from nbclient import NotebookClient
from playwright.sync_api import expect

from book.chapters import compile_machine_path_pattern, run_chapters
from book.execute import CurrentInterpreterKernelManager, get_tags
from book.pages import PROJECT_ROOT, build_site
from jofc.experiments import DataUnavailable
from tests.browser import VIEWPORTS, find_chromium, launch_chromium, open_site
from tests.small_book import (
    BOOK_PAGES,
    CHAPTER_PATHS,
    MYST_MARKUP_PATTERN,
    SMALL_BOOK_GROUP,
    is_well_formed_url,
    iter_markdown,
    make_book,
    make_chapter,
    make_code_cell,
    run_small_chapters,
    set_github_environment,
)

ACTION_TIMEOUT_MS = 5000
LAPTOP_VIEWPORT = {"width": 1366, "height": 657}
pytestmark = SMALL_BOOK_GROUP


def parse_page(site_directory, page_name):
    """Return the parsed HTML of a page such as 'book/index'."""
    return BeautifulSoup((site_directory / f"{page_name}.html").read_bytes(), "html.parser")


def extract_numbers(text):
    """Return the unsigned decimal numbers in ``text`` as an array."""
    return np.array(re.findall(r"\d*\.?\d+", text), float)


def get_problem_kinds(problems):
    """Return the set of kinds in problems of the form "kind: details"."""
    return {problem.split(":")[0] for problem in problems}


@pytest.fixture(scope="module")
def browser():
    """A Chromium instance. Without one, tests fail in CI and are skipped elsewhere."""
    if not find_chromium():
        message = "the browser test needs chromium or google-chrome on PATH"
        if os.environ.get("CI"):
            pytest.fail(message)
        pytest.skip(message)
    with launch_chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def site_directory(tmp_path_factory):
    """The directory of the book's built site."""
    if os.environ.get("JOFC_SITE"):
        directory = Path(os.environ["JOFC_SITE"]).resolve()
        assert (directory / "index.html").is_file(), (
            f"no site in {directory}; run `make book` first"
        )
        return directory
    runs = run_small_chapters(tmp_path_factory.getbasetemp())
    if runs.failures:
        message = f"no site, because these notebooks failed: {sorted(runs.failures)}"
        pytest.fail(message, pytrace=False)
    return build_site(PROJECT_ROOT, runs.directory, tmp_path_factory.mktemp("site"))


@pytest.fixture(scope="module")
def inspector(browser, site_directory):
    """A ``SiteInspector`` on the book's site."""
    with open_site(browser, site_directory) as inspector:
        yield inspector


def test_pages_contain_no_machine_path(site_directory):
    pattern = compile_machine_path_pattern(PROJECT_ROOT)
    for page_name in BOOK_PAGES:
        html = (site_directory / f"{page_name}.html").read_text("utf-8")
        assert not pattern.findall(html), page_name


def test_chapter_downloads_match_committed_source(site_directory):
    for path in CHAPTER_PATHS:
        download_url = f"_sources/notebooks/{path.name}"
        html = (site_directory / "notebooks" / f"{path.stem}.html").read_text("utf-8")
        assert download_url in html
        published = nbformat.read(site_directory / download_url, as_version=4)
        committed = nbformat.read(path, as_version=4)
        expected_sources = [cell.source for cell in committed.cells]
        assert [cell.source for cell in published.cells] == expected_sources


@pytest.mark.parametrize("page_name", BOOK_PAGES)
def test_page_has_no_script_content_link_overflow_or_legibility_problems(inspector, page_name):
    assert inspector.find_problems(page_name) == []
    assert inspector.find_legibility_problems() == []


@pytest.mark.parametrize("page_name", ["genindex", "search"])
def test_generated_page_has_no_script_content_link_or_overflow_problems(inspector, page_name):
    assert inspector.find_problems(page_name) == []


def test_site_root_redirects_to_start_page(inspector):
    inspector.page.goto(inspector.base_url)
    inspector.page.wait_for_url("**/book/index.html")


def test_navigation_menu_opens_on_phone(inspector):
    inspector.open_page("book/index.html")
    inspector.page.set_viewport_size(VIEWPORTS["phone"])
    inspector.page.locator("button.primary-toggle:visible").click()
    inspector.page.locator(".bd-docs-nav a[href$='/smacof.html']").click(timeout=ACTION_TIMEOUT_MS)
    inspector.page.wait_for_url("**/notebooks/smacof.html")


def test_slider_page_passes_inspection_in_dark_theme(browser, site_directory):
    with open_site(browser, site_directory) as dark_inspector:
        dark_inspector.page.emulate_media(color_scheme="dark")
        assert dark_inspector.find_problems("notebooks/tradeoff") == []
        assert dark_inspector.find_legibility_problems() == []


def test_start_page_shows_first_table_without_scrolling(inspector):
    inspector.open_page("book/index.html")
    bounding_box = inspector.page.locator("article table").first.bounding_box()
    table_bottom = bounding_box["y"] + bounding_box["height"]
    assert table_bottom < VIEWPORTS["desktop"]["height"]


@pytest.mark.parametrize(
    ("query", "chapter_name"),
    [
        ("stress", "smacof"),
        ("JOFC", "tradeoff"),
        ("p-value", "match_test"),
        ("mix-up", "mixups"),
        ("Procrustes", "procrustes"),
        ("PCoA", "classical_mds"),
        ("non-metric", "sammon_ordinal"),
        ("out-of-sample", "new_objects"),
    ],
)
def test_search_ranks_relevant_chapter_in_top_two(inspector, query, chapter_name):
    snippets_by_page = {}
    for url, snippet in inspector.search_site(query).items():
        page_url = url.split("#")[0]
        if "/reference/" not in page_url:
            snippets_by_page[page_url] = snippet
    expected_url = f"/notebooks/{chapter_name}.html"
    assert expected_url in list(snippets_by_page)[:2]
    assert query.lower() in snippets_by_page[expected_url].lower()
    assert not re.search(r"[\\{}$]|Show the|Skip to", " ".join(snippets_by_page.values()))
    assert inspector.problems == []


@pytest.mark.parametrize(
    ("query", "expected_url"),
    [
        ("MatchTest.assign", "book/reference/testing.html#jofc.MatchTest.assign"),
        ("Pairing", "book/reference/pairing.html#jofc.Pairing"),
        ("jofc.audit()", "book/reference/auditing.html#jofc.audit"),
        ("Eckart", "notebooks/classical_mds.html#why-the-leading-eigenvectors"),
    ],
)
def test_first_search_result_links_to_api_entry_or_section(inspector, query, expected_url):
    first_url = next(iter(inspector.search_site(query)))
    assert first_url == f"/{expected_url}"


@pytest.mark.parametrize(
    ("query", "chapter_name"),
    [
        ("centering", "classical_mds"),
        ("Schonemann", "procrustes"),
        ("nonmetric", "sammon_ordinal"),
        ("p value", "match_test"),
        ("license", "colophon"),
        ("multidimensional scaling", "classical_mds"),
        ("majorizing", "smacof"),
        ("mix up", "mixups"),
    ],
)
def test_search_ignores_spelling_accents_and_hyphens(inspector, query, chapter_name):
    first_url = next(iter(inspector.search_site(query)))
    assert first_url.startswith(f"/notebooks/{chapter_name}.html")


def test_search_returns_nothing_for_unknown_word(inspector):
    assert inspector.search_site("zzzz") == {}


def test_contents_drawer_closes_on_link_click(inspector):
    inspector.open_page("notebooks/smacof.html")
    inspector.page.set_viewport_size(VIEWPORTS["phone"])
    inspector.page.locator("button.secondary-toggle:visible").click()
    link = inspector.page.locator("dialog a[href='#limits']")
    link.click(timeout=ACTION_TIMEOUT_MS)
    link.wait_for(state="hidden", timeout=ACTION_TIMEOUT_MS)


def test_readme_findings_match_built_numbers(site_directory):
    if not os.environ.get("JOFC_SITE"):
        pytest.skip("needs the full-size site")
    readme = (PROJECT_ROOT / "README.md").read_text("utf-8")
    findings_section = re.search(r"## Findings\n\n(.*?)\n\n", readme, re.DOTALL)[1]
    readme_findings = findings_section.split("\n- ")
    site_findings = parse_page(site_directory, "book/index").select("#findings li")
    for readme_finding, site_finding in zip(readme_findings, site_findings, strict=True):
        readme_numbers = extract_numbers(readme_finding)
        site_numbers = extract_numbers(site_finding.text)
        # Rounding on another processor can change the last digit.
        is_close = np.isclose(readme_numbers[:, None], site_numbers, rtol=0.04, atol=0.002)
        assert is_close.any(axis=1).all(), readme_finding


def test_copied_reference_examples_run_outside_checkout(inspector, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JOFC_OFFLINE", "1")
    reference_pages = [name for name in BOOK_PAGES if name.startswith("book/reference/")]
    examples = [example for name in reference_pages for example in inspector.copy_examples(name)]
    assert len(examples) > 60
    for example in examples:
        assert "jofc" in example
        with contextlib.suppress(DataUnavailable):
            exec(example, {})


def test_downloaded_chapter_updates_prose_for_other_parameters(site_directory, tmp_path):
    notebook = nbformat.read(site_directory / "_sources/notebooks/tradeoff.ipynb", as_version=4)
    published_texts = list(iter_markdown(notebook))
    (parameters_cell,) = (cell for cell in notebook.cells if "parameters" in get_tags(cell))
    parameters_cell.source += "\nseed = 1\nn = 300\nreplicates = 3\nweights = [0.1, 0.3, 0.5]"
    client = NotebookClient(
        notebook,
        kernel_manager_class=CurrentInterpreterKernelManager,
        resources={"metadata": {"path": tmp_path}},
    )
    rerun_texts = list(iter_markdown(client.execute()))
    assert not MYST_MARKUP_PATTERN.search("\n".join(published_texts + rerun_texts))
    assert any("3 samples of 300 objects" in " ".join(text.split()) for text in rerun_texts)
    assert "do not hold:**\n\n- It falls to almost nothing." in "\n".join(rerun_texts)


def test_external_links_are_well_formed(site_directory):
    urls = set()
    for page_name in BOOK_PAGES:
        links = parse_page(site_directory, page_name).select("article a.external[href^=http]")
        urls.update(link["href"] for link in links)
    assert len(urls) > 20
    assert [url for url in urls if not is_well_formed_url(url)] == []


def test_slider_changes_image_on_key_press(inspector):
    image_urls = inspector.get_slider_image_urls("notebooks/tradeoff")
    assert len(set(image_urls)) == 3
    assert inspector.problems == []


def test_slider_fills_article_width_and_fits_laptop_window(inspector):
    inspector.open_page("notebooks/tradeoff.html")
    inspector.page.set_viewport_size(LAPTOP_VIEWPORT)
    slider_box = inspector.page.locator(".jofc-slider").bounding_box()
    image_box = inspector.page.locator(".jofc-slider img:visible").bounding_box()
    header_box = inspector.page.locator(".bd-header-article").bounding_box()
    assert slider_box["height"] + header_box["height"] <= LAPTOP_VIEWPORT["height"]
    assert image_box["width"] > LAPTOP_VIEWPORT["width"] / 2


def test_focus_returns_to_equation_link_after_back(inspector):
    inspector.open_page("notebooks/smacof.html")
    link = inspector.page.locator("article a[href='#equation-1']").last
    link.press("Enter")
    inspector.page.wait_for_url("**#equation-1")
    inspector.page.go_back()
    expect(link).to_be_focused(timeout=ACTION_TIMEOUT_MS)


def test_folds_are_named_by_their_titles(inspector):
    inspector.open_page("notebooks/smacof.html")
    assert inspector.page.get_by_label("Toggle hidden content").count() == 0
    titles = inspector.page.locator("details.hide > summary").all_text_contents()
    assert {"parameters", "imports", "figure", "solution"} == {text.split()[-1] for text in titles}


def test_cited_entry_keeps_page_background_in_dark_theme(browser, site_directory):
    with open_site(browser, site_directory) as dark_inspector:
        dark_inspector.page.emulate_media(color_scheme="dark")
        dark_inspector.open_page("notebooks/smacof.html")
        dark_inspector.page.locator("article a[href*='bibliography.html#']").first.click()
        for selector in (".citation:target", ".citation:target > p"):
            entry = dark_inspector.page.locator(selector)
            expect(entry).to_have_css("background-color", "rgba(0, 0, 0, 0)")


def test_colophon_links_to_citation_and_has_favicon(site_directory):
    page = parse_page(site_directory, "notebooks/colophon")
    assert page.select("article a[href$='index.html#cite-it']")
    (icon_link,) = page.select("link[rel~=icon]")
    assert (site_directory / "notebooks" / icon_link["href"]).is_file()


def test_slider_shows_fidelity_commensurability_tradeoff(inspector):
    inspector.open_page("notebooks/tradeoff.html")
    errors = []
    for key in ("Home", "End"):
        inspector.page.locator(".jofc-slider input").press(key)
        text = inspector.page.locator(".jofc-slider output").inner_text()
        errors.append(re.search(r"fidelity error (.+), commensurability error (.+)", text).groups())
    first_errors, last_errors = np.array(errors, float)
    fidelity_change, commensurability_change = last_errors - first_errors
    assert fidelity_change > 0
    assert commensurability_change < 0


def test_published_site_has_binder_button_and_wraps_long_url(browser, tmp_path, monkeypatch):
    repository = "some-laboratory/joint-embedding-of-disparate-dissimilarities"
    set_github_environment(monkeypatch, "https://github.com", repository, "1234567890")
    root = make_book(tmp_path, example=make_chapter(), page="# Page\n\n{{clone}}\n\n{{bibtex}}\n")
    failures = run_chapters([root / "notebooks/example.ipynb"], root / "runs")
    assert not failures
    with open_site(browser, build_site(root, root / "runs", root)) as inspector:
        inspector.open_page("book/page.html")
        assert inspector.find_legibility_problems() == []
        assert inspector.find_problems("notebooks/example") == []
        binder_url = inspector.page.locator("a[href*=mybinder]").get_attribute("href")
    assert f"/v2/gh/{repository}/1234567890?urlpath=lab/tree/notebooks/example.ipynb" in binder_url


# Tests of the checks: each fault passes Sphinx's strict build, and the inspector must detect it.

IMAGE_URL = "data:image/svg+xml,%3Csvg xmlns='http://www.w3.org/2000/svg' width='9' height='9'/%3E"
LONG_FORMULA = " + ".join(f"x_{{{i}}}" for i in range(40))
# The expected kind of problem, and Markdown that causes it.
FAULTS = [
    ("horizontal scrolling", f"Inline ${LONG_FORMULA}$."),
    ("equation number without a link", '<div id="equation-1"></div>\n\nAs (2) shows.'),
    ("script error", "<script>undefinedFunction()</script>"),
    ("console error", '<script src="absent.js"></script>'),
    ("broken link", '<a href="absent.html">link</a>'),
    ("broken anchor", '<a href="index.html#absent">link</a>'),
    ("broken image", '<img src="absent.png" alt="Nothing">'),
    ("no alt text", f'<img src="{IMAGE_URL}">'),
    ("no alt text", f'<img src="{IMAGE_URL}" alt="../_images/0a1b.png">'),
    ("unrendered formula", '<div class="math">x</div>'),
    ("broken formula", r"$\notacommand x$"),
    ("broken formula", r"$x^1^2$"),
    ("TeX outside a formula", r"$\alpha is never closed"),
    (
        "horizontal scrolling",
        ':::{admonition} Fold\n:class: dropdown\nText\n:::\n\n<hr width="600">',
    ),
]
WIDE_CONTENT_PAGE = f"""# Wide content

Inline `{"name_" * 30}` and {"word" * 30}.

$$ {LONG_FORMULA} $$ (long)

```python
{"name_" * 60}
```

{"| heading " * 20}|
{"|---" * 20}|
{"| 1 " * 20}|

<div class="jofc-slider"><input type="range"><img src="{IMAGE_URL}" alt="A square"></div>
"""
ILLEGIBLE_CHAPTER = make_chapter(
    f"$$\n{LONG_FORMULA}\n$$",
    make_code_cell("import matplotlib.pyplot as plt\nplt.subplots(1, 2, figsize=(9, 2));"),
    make_code_cell(f"import pandas as pd\npd.DataFrame([1.5], index=['{'name' * 30}'])"),
)


@pytest.fixture(scope="module")
def fault_inspector(browser, tmp_path_factory):
    """A ``SiteInspector`` on a site with the wide page, the illegible chapter and every fault."""
    fault_pages = {
        f"fault{index}": f"# Fault\n\n{markdown}\n" for index, (_, markdown) in enumerate(FAULTS)
    }
    root = make_book(
        tmp_path_factory.mktemp("faulty"),
        wide=WIDE_CONTENT_PAGE,
        illegible=ILLEGIBLE_CHAPTER,
        **fault_pages,
    )
    failures = run_chapters([root / "notebooks/illegible.ipynb"], root / "runs")
    assert not failures
    with open_site(browser, build_site(root, root / "runs", root)) as inspector:
        yield inspector


@pytest.mark.parametrize("index", range(len(FAULTS)), ids=[kind for kind, _ in FAULTS])
def test_inspector_detects_fault(fault_inspector, index):
    expected_kind, _ = FAULTS[index]
    problems = fault_inspector.find_problems(f"book/fault{index}")
    assert expected_kind in get_problem_kinds(problems)


def test_inspector_blocks_and_records_external_request(browser, fault_inspector):
    with open_site(browser, fault_inspector.site_directory) as other_inspector:
        fault_inspector.open_page("book/index.html")
        external_url = f"{other_inspector.base_url}book/index.html"
        script = "url => fetch(url, {mode: 'no-cors'}).then(() => 'fetched', () => 'blocked')"
        assert fault_inspector.page.evaluate(script, external_url) == "blocked"
        assert f"external request: {external_url}" in fault_inspector.problems


def test_wide_content_scrolls_inside_its_container(fault_inspector):
    assert fault_inspector.find_problems("book/wide") == []


def test_inspector_detects_unresponsive_slider_and_empty_search(fault_inspector):
    image_urls = fault_inspector.get_slider_image_urls("book/wide")
    assert len(set(image_urls)) == 1
    assert fault_inspector.search_site("zebra") == {}


def test_inspector_detects_small_text_and_overflow(fault_inspector):
    fault_inspector.open_page("notebooks/illegible.html")
    problems = fault_inspector.find_legibility_problems()
    expected_kinds = {"small text", "table overflow", "code overflow", "formula overflow"}
    assert get_problem_kinds(problems) == expected_kinds
