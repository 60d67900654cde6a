"""The external link check, against a local server."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from book.links import find_broken_links, find_urls
from book.pages import PROJECT_ROOT
from tests.small_book import is_well_formed_url


class StatusHandler(BaseHTTPRequestHandler):
    """Respond with the status code in the path: /302/404 redirects to /404, and /0 disconnects."""

    def do_GET(self):
        """Send the first path segment as the status code, and the rest as the location."""
        _, status_code, *redirect_segments = self.path.split("/")
        if status_code != "0":
            self.send_response(int(status_code))
            self.send_header("Location", "/" + "/".join(redirect_segments))
            self.end_headers()

    def log_message(self, *args):
        """Suppress the request log."""


def test_find_broken_links_reports_only_failed_requests(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), StatusHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        base_url = f"http://127.0.0.1:{server.server_port}/"
        working_urls = [base_url + path for path in ("200", "302/200", "403")]
        broken_urls = [base_url + path for path in ("404", "500", "302/404", "0")]
        messages = find_broken_links(working_urls + broken_urls, timeout=5)
        server.shutdown()
    reported_urls = [message.split(": ")[0] for message in messages]
    assert reported_urls == broken_urls


def test_find_urls_returns_well_formed_links_and_dois():
    urls = find_urls(PROJECT_ROOT)
    assert "https://doi.org/10.1007/s00357-016-9214-6" in urls
    assert any(url.endswith("lineup2ex.RData") for url in urls)
    assert [url for url in urls if not is_well_formed_url(url)] == []


@pytest.mark.parametrize(
    "url",
    ["https://doi.org/doi:10.1/x", "https://doi.org/10.1007/x.", "https://a b.org", "htp://x"],
)
def test_is_well_formed_url_rejects_malformed_url(url):
    assert not is_well_formed_url(url)
