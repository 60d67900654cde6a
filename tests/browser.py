"""Inspect pages of a built site in Chromium, and take screenshots of them."""

import argparse
import contextlib
import functools
import shutil
import sys
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit
from urllib.request import urlopen

from bs4 import BeautifulSoup
from PIL import Image
from playwright.sync_api import sync_playwright

VIEWPORTS = {"desktop": {"width": 1280, "height": 800}, "phone": {"width": 360, "height": 740}}
TYPICAL_PHONE_VIEWPORT = {"width": 390, "height": 844}
MIN_FIGURE_TEXT_SIZE = 9  # pixels, in TYPICAL_PHONE_VIEWPORT
MAX_SCREENSHOT_HEIGHT = 1800  # pixels; a longer page is split, so that each image stays legible

# Collapsed solutions and code are part of the page, so they are expanded before any measurement.
PREPARE_PAGE_SCRIPT = """async () => {
    await window.MathJax?.startup?.promise;
    for (const details of document.querySelectorAll("article details"))
        details.open = true;
    for (const toggle of document.querySelectorAll(".toggle-hidden"))
        toggle.classList.remove("toggle-hidden");
    await document.fonts.ready;
    await Promise.allSettled([...document.images].map(image => image.decode()));
}"""

FIND_CONTENT_PROBLEMS_SCRIPT = r"""() => {
    const selectAll = selector => [...document.querySelectorAll(selector)];
    const problems = [];
    for (const image of document.images) {
        const name = image.getAttribute("src")?.slice(0, 80);
        if (!image.naturalWidth) problems.push(`broken image: ${name}`);
        // Sphinx uses the file name when there is no alt text.
        if (/^\s*$|\.(png|svg|jpe?g|gif)$/.test(image.alt)) problems.push(`no alt text: ${name}`);
    }
    for (const math of selectAll(".math"))
        if (!math.querySelector("mjx-container"))
            problems.push(`unrendered formula: ${math.textContent}`);
    // MathJax renders an unknown command as red text, not as an error.
    for (const error of selectAll("mjx-assistive-mml :is(merror, mtext[mathcolor=red])"))
        problems.push(`broken formula: ${error.textContent}`);
    if (selectAll("mjx-container").some(formula => formula.tabIndex >= 0))
        problems.push("tab stop: a formula");
    for (const math of selectAll("span.math, span.math mjx-container"))
        if (getComputedStyle(math).overflowX != "visible")
            problems.push("scroll container: an inline formula");
    const prose = document.querySelector("main").cloneNode(true);
    prose.querySelectorAll("pre, code, script, style, .math, mjx-container")
        .forEach(element => element.remove());
    for (const tex of prose.textContent.match(/(\$\$|\\[a-zA-Z]{2,}).{0,40}/g) ?? [])
        problems.push(`TeX outside a formula: ${tex}`);
    prose.querySelectorAll("a").forEach(link => link.remove());
    if (document.querySelector("[id^=equation-]"))
        for (const number of prose.textContent.match(/\(\d\).{0,40}/g) ?? [])
            problems.push(`equation number without a link: ${number}`);
    return problems;
}"""

# The theme makes the article scrollable, which looks the same as the page scrolling.
MEASURE_OVERFLOW_SCRIPT = """() => Math.max(
    ...[...document.querySelectorAll("html, body, .bd-article-container, article")]
        .map(element => element.scrollWidth - element.clientWidth))"""

FIND_CODE_OVERFLOW_SCRIPT = """() => [...document.querySelectorAll("article .highlight pre")]
    .filter(code => code.scrollWidth > code.clientWidth + 1)
    .map(code => `code overflow: ${code.textContent.slice(0, 60)}`)"""

FIND_FORMULA_OVERFLOW_SCRIPT = """() => [...document.querySelectorAll("article div.math")]
    .filter(formula => [formula, ...formula.children]
        .some(element => element.scrollWidth > element.clientWidth + 2))
    .map(formula => `formula overflow: ${formula.textContent.slice(0, 60)}`)"""

# Finds the tables that extend beyond their container, so that a column is cut off.
FIND_TABLE_OVERFLOW_SCRIPT = r"""() => [...document.querySelectorAll("article table")]
    .filter(table => table.scrollWidth > table.clientWidth + 1
        || table.offsetWidth > table.parentElement.clientWidth + 1)
    .map(table => `table overflow: ${table.scrollWidth} px, ${table.innerText.slice(0, 60)}`)"""

# Returns each figure's URL, alt text and display scale. A slider's hidden frames take the width
# of its visible frame.
LIST_FIGURES_SCRIPT = """() => [...document.querySelectorAll("article img")].map(image => {
    const visibleImage = [image, ...image.parentElement.children]
        .find(element => element.src && element.offsetParent);
    return [image.src, image.alt, visibleImage.width / image.naturalWidth];
})"""

# Replaces execCommand, to capture the text that each button would copy to the clipboard.
CLICK_COPY_BUTTONS_SCRIPT = """buttons => buttons.map(button => {
    let copiedText;
    document.execCommand = () => {
        copiedText = document.querySelector("textarea").value;
        return Boolean(copiedText);
    };
    button.click();
    return copiedText;
})"""

READ_SEARCH_RESULTS_SCRIPT = """items => items.map(({firstChild: link, lastChild: snippet}) =>
    [link.pathname + link.hash, snippet.innerText])"""


class SiteRequestHandler(SimpleHTTPRequestHandler):
    """Serve static files, without logging."""

    def log_message(self, *args):
        """Suppress the request log."""


@functools.cache
def read_element_ids(path):
    """Return the set of element IDs in the HTML file at ``path``."""
    document = BeautifulSoup(path.read_bytes(), "html.parser")
    return {element["id"] for element in document.select("[id]")}


class SiteInspector:
    """A browser tab on a served site, which blocks external requests and records ``problems``.

    A problem is a string "kind: details". A ``page_name`` is such as 'notebooks/smacof'.
    """

    def __init__(self, page, site_directory, base_url):
        """Attach to the Playwright ``page``, for ``site_directory`` served at ``base_url``."""
        self.page = page
        self.site_directory = site_directory
        self.base_url = base_url
        self.problems = []
        page.route(lambda url: not url.startswith(base_url), self._block_request)
        page.on("pageerror", lambda error: self.problems.append(f"script error: {error}"))
        page.on("console", self._record_console_error)

    def open_page(self, relative_url):
        """Reset ``problems``, load a page at desktop size, and wait until it has rendered."""
        self.problems = []
        self.page.set_viewport_size(VIEWPORTS["desktop"])
        self.page.goto(self.base_url + relative_url)
        self.page.evaluate(PREPARE_PAGE_SCRIPT)

    def find_problems(self, page_name):
        """Return the page's script errors, broken content and links, and horizontal overflow."""
        self.open_page(f"{page_name}.html")
        self.problems += self.page.evaluate(FIND_CONTENT_PROBLEMS_SCRIPT)
        self.problems += self._find_broken_links()
        for device, viewport in VIEWPORTS.items():
            self.page.set_viewport_size(viewport)
            overflow = self.page.evaluate(MEASURE_OVERFLOW_SCRIPT)
            if overflow > 1:
                self.problems.append(f"horizontal scrolling: {overflow} px on a {device}")
        return self.problems

    def find_legibility_problems(self):
        """Return the open page's overflowing code, tables and formulas, and too small text."""
        self.page.set_viewport_size(VIEWPORTS["desktop"])
        problems = self.page.evaluate(FIND_CODE_OVERFLOW_SCRIPT)
        self.page.set_viewport_size(TYPICAL_PHONE_VIEWPORT)
        problems += self.page.evaluate(FIND_TABLE_OVERFLOW_SCRIPT)
        problems += self.page.evaluate(FIND_FORMULA_OVERFLOW_SCRIPT)
        for url, alt_text, scale in self.page.evaluate(LIST_FIGURES_SCRIPT):
            with urlopen(url) as response:  # a URL on this site, or a data URL
                text_size = scale * float(Image.open(response).info["Smallest text"])
            if text_size < MIN_FIGURE_TEXT_SIZE:
                problems.append(f"small text: {text_size:.1f} px in {alt_text[:60]}")
        return problems

    def copy_examples(self, page_name):
        """Return the text that the copy button copies for each example on a reference page."""
        self.open_page(f"{page_name}.html")
        return self.page.locator(".doctest button.copybtn").evaluate_all(CLICK_COPY_BUTTONS_SCRIPT)

    def search_site(self, query):
        """Return the snippets of the search results for ``query`` by URL, in rank order."""
        self.open_page(f"search.html?q={query}")
        self.page.wait_for_function("document.querySelector('.search-summary')?.innerText.trim()")
        return dict(self.page.locator("ul.search li").evaluate_all(READ_SEARCH_RESULTS_SCRIPT))

    def get_slider_image_urls(self, page_name):
        """Return the URL of the visible image at the slider's first, second and last positions."""
        self.open_page(f"{page_name}.html")
        slider = self.page.locator(".jofc-slider").first
        image_urls = []
        for key in ("Home", "ArrowRight", "End"):
            slider.locator("input[type=range]").press(key)
            image_urls.append(slider.locator("img:visible").get_attribute("src"))
        return image_urls

    def save_screenshots(self, page_name, output_directory):
        """Save screenshots of the full page, in both themes and every viewport."""
        for theme in ("light", "dark"):
            self.page.emulate_media(color_scheme=theme)
            self.open_page(f"{page_name}.html")
            for device, viewport in VIEWPORTS.items():
                self.page.set_viewport_size(viewport)
                page_height = self.page.evaluate("document.documentElement.scrollHeight")
                size = {"width": viewport["width"], "height": MAX_SCREENSHOT_HEIGHT}
                for number, top in enumerate(range(0, page_height, MAX_SCREENSHOT_HEIGHT), 1):
                    filename = f"{Path(page_name).name}-{device}-{theme}-{number}.png"
                    self.page.screenshot(
                        path=output_directory / filename,
                        clip={"x": 0, "y": top, **size},
                        full_page=True,
                        animations="disabled",
                    )

    def _block_request(self, route):
        """Abort an external request, and record it as a problem."""
        self.problems.append(f"external request: {route.request.url}")
        route.abort()

    def _record_console_error(self, message):
        """Record a console message as a problem if it is an error."""
        if message.type == "error":
            self.problems.append(f"console error: {message.text} {message.location['url']}")

    def _find_broken_links(self):
        """Return a problem for each internal link of the open page whose target is missing."""
        problems = []
        for url in set(self.page.evaluate("[...document.links].map(link => link.href)")):
            if not url.startswith(self.base_url):
                continue
            parts = urlsplit(url)
            target_path = self.site_directory / unquote(parts.path).lstrip("/")
            if not target_path.is_file():
                problems.append(f"broken link: {parts.path}")
            elif parts.fragment and unquote(parts.fragment) not in read_element_ids(target_path):
                problems.append(f"broken anchor: {parts.path}#{parts.fragment}")
        return problems


def find_chromium():
    """Return the path of Chromium or Chrome on PATH, or None."""
    for name in ("chromium", "chromium-browser", "google-chrome"):
        path = shutil.which(name)
        if path:
            return path
    return None


@contextlib.contextmanager
def launch_chromium():
    """Yield a headless Playwright browser."""
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=find_chromium(), args=["--disable-gpu"])


@contextlib.contextmanager
def open_site(browser, site_directory):
    """Serve ``site_directory`` on loopback, and yield a ``SiteInspector`` in a new tab."""
    handler = functools.partial(SiteRequestHandler, directory=site_directory)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, browser.new_page() as page:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield SiteInspector(page, site_directory, f"http://127.0.0.1:{server.server_port}/")
        finally:
            server.shutdown()


def main():
    """Inspect the pages named on the command line, and exit with a list of any problems."""
    parser = argparse.ArgumentParser(prog="python -m tests.browser", description=__doc__)
    parser.add_argument("site", type=Path, help="such as _build/html")
    parser.add_argument("pages", nargs="+", help="such as notebooks/smacof")
    parser.add_argument("--shots", type=Path, metavar="DIR", help="save screenshots here")
    options = parser.parse_args()
    messages = []
    with launch_chromium() as browser, open_site(browser, options.site) as inspector:
        for page_name in options.pages:
            if not (options.site / f"{page_name}.html").is_file():
                sys.exit(f"{options.site} has no page {page_name}")
            problems = inspector.find_problems(page_name)
            legibility_problems = inspector.find_legibility_problems()
            messages += [f"{page_name}: {problem}" for problem in problems + legibility_problems]
            if options.shots:
                inspector.save_screenshots(page_name, options.shots)
    if messages:
        sys.exit("\n".join(messages))
    print("No problems found")


if __name__ == "__main__":
    main()
