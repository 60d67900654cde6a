"""Tests of the download cache, against a local HTTP server, and of the data sets' contents."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import numpy as np
import pooch
import pytest
import sklearn.datasets

from jofc.experiments import datasets
from jofc.experiments.datasets import DataUnavailable, RemoteFile, fetch_file

FILE_CONTENT = b"0123456789" * 1000
FILE_SHA256 = hashlib.sha256(FILE_CONTENT).hexdigest()


class RequestHandler(BaseHTTPRequestHandler):
    """A handler that responds with the server's ``status`` and ``body``."""

    def do_GET(self):
        """Count the request and respond, always declaring the length of FILE_CONTENT."""
        self.server.request_count += 1
        is_outage = self.server.request_count <= self.server.outage_length
        self.send_response(503 if is_outage else self.server.status)
        self.send_header("Content-Length", str(len(FILE_CONTENT)))
        self.end_headers()
        self.wfile.write(self.server.body)

    def log_message(self, *args):
        """Suppress the request log."""


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A local HTTP server of FILE_CONTENT, with downloads enabled and an empty cache."""
    monkeypatch.delenv("JOFC_DATA", raising=False)
    monkeypatch.delenv("JOFC_OFFLINE", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(pooch, "os_cache", lambda name: tmp_path / "cache")
    monkeypatch.setattr(pooch.core, "time", SimpleNamespace(sleep=lambda seconds: None))
    with HTTPServer(("127.0.0.1", 0), RequestHandler) as server:
        server.status = 200
        server.body = FILE_CONTENT
        server.request_count = 0
        server.outage_length = 0  # requests
        thread_options = {"poll_interval": 0.01}
        threading.Thread(target=server.serve_forever, kwargs=thread_options, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def remote_file(server):
    """The file that ``server`` serves."""
    return RemoteFile(f"http://127.0.0.1:{server.server_port}/data.bin", FILE_SHA256)


def test_fetch_file_caches_download(server, remote_file, monkeypatch):
    path = fetch_file(remote_file)
    assert path.read_bytes() == FILE_CONTENT
    monkeypatch.setenv("JOFC_OFFLINE", "1")
    assert fetch_file(remote_file) == path
    assert server.request_count == 1


def test_fetch_file_retries_during_outage(server, remote_file):
    server.outage_length = 2
    assert fetch_file(remote_file).read_bytes() == FILE_CONTENT


@pytest.mark.parametrize(
    "status, body, expected_error",
    [
        (200, FILE_CONTENT[::-1], ValueError),
        (200, FILE_CONTENT[:50], DataUnavailable),
        (404, b"", DataUnavailable),
    ],
    ids=["corrupt", "truncated", "not found"],
)
def test_fetch_file_does_not_cache_failed_download(
    server, remote_file, tmp_path, status, body, expected_error
):
    server.status = status
    server.body = body
    with pytest.raises(expected_error, match="data.bin.*JOFC_DATA"):
        fetch_file(remote_file)
    assert not list(tmp_path.glob("cache/*"))

    server.status = 200
    server.body = FILE_CONTENT
    assert fetch_file(remote_file).read_bytes() == FILE_CONTENT


def test_fetch_file_sends_no_request_when_offline(server, remote_file, monkeypatch):
    monkeypatch.setenv("JOFC_OFFLINE", "1")
    with pytest.raises(DataUnavailable, match=remote_file.url):
        fetch_file(remote_file)
    assert server.request_count == 0


def test_fetch_file_prefers_and_verifies_data_directory(remote_file, tmp_path, monkeypatch):
    fetch_file(remote_file)  # fills the cache
    monkeypatch.setenv("JOFC_DATA", str(tmp_path))
    local_path = tmp_path / "data.bin"
    local_path.write_bytes(FILE_CONTENT)
    assert fetch_file(remote_file) == local_path

    local_path.write_bytes(b"other")
    with pytest.raises(ValueError, match="corrupt"):
        fetch_file(remote_file)


def load_or_skip(load_dataset, monkeypatch):
    """Call ``load_dataset`` offline, and skip the test if its file is not available locally."""
    monkeypatch.setenv("JOFC_OFFLINE", "1")
    try:
        return load_dataset()
    except DataUnavailable as error:
        pytest.skip(str(error))


def assert_dissimilarity_pair(Ds, n):
    """Assert that ``Ds`` are two symmetric (n, n) float64 matrices with zero diagonals."""
    assert len(Ds) == 2
    for D in Ds:
        assert D.shape == (n, n)
        assert D.dtype == np.float64
        assert (D == D.T).all()
        assert not D.diagonal().any()


def test_load_brain_has_expected_correlation(monkeypatch):
    Ds = load_or_skip(datasets.load_brain, monkeypatch)
    assert_dissimilarity_pair(Ds, 42)
    upper_triangles = [D[np.triu_indices(42, 1)] for D in Ds]
    assert np.corrcoef(upper_triangles)[0, 1] == pytest.approx(-0.20, abs=0.01)


def test_load_wikipedia_replaces_long_path_lengths(monkeypatch):
    Ds = load_or_skip(datasets.load_wikipedia, monkeypatch)
    assert_dissimilarity_pair(Ds, 1382)
    english, french = Ds
    assert np.unique(english).tolist() == [0, 1, 2, 3, 4]
    assert np.unique(french).tolist() == [0, 1, 2, 3, 4, 6]


def test_load_independent_studies_returns_aligned_tables(monkeypatch):
    studies = load_or_skip(datasets.load_independent_studies, monkeypatch)
    shapes = {name: [table.shape for table in tables] for name, tables in studies.items()}
    assert shapes == {
        "nutrimouse": [(40, 120), (40, 21)],
        "liver": [(64, 3116), (64, 10)],
        "Doubs": [(30, 27), (30, 11)],
        "mites": [(70, 35), (70, 5)],
        "SNARE-seq": [(1047, 19), (1047, 10)],
    }
    for first, second in studies.values():
        assert first.index.equals(second.index)


def test_load_digits_returns_euclidean_and_jaccard_distances():
    D_top, D_bottom = datasets.load_digits()
    assert_dissimilarity_pair([D_top, D_bottom], len(datasets.digit_classes()))
    first_image, second_image = sklearn.datasets.load_digits().images[:2]
    expected_euclidean = np.linalg.norm(first_image[:4] - second_image[:4])
    assert D_top[0, 1] == pytest.approx(expected_euclidean)

    first_mask = first_image[4:] > 7
    second_mask = second_image[4:] > 7
    expected_jaccard = (first_mask ^ second_mask).sum() / (first_mask | second_mask).sum()
    assert D_bottom[0, 1] == pytest.approx(expected_jaccard)
