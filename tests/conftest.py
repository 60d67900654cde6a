"""Fixtures for R's reference results and for temporary input files."""

import json
import os
from pathlib import Path

import pandas as pd
import pytest

TESTS_DIRECTORY = Path(__file__).parent


class Reference:
    """Inputs and results computed with R."""

    def __init__(self, directory):
        self.directory = directory

    def read_table(self, name, **options):
        """Read the CSV file ``name`` as a DataFrame, passing ``options`` to ``read_csv``."""
        directory = TESTS_DIRECTORY.parent / "data" if name == "eurodist.csv" else self.directory
        return pd.read_csv(directory / name, **{"index_col": 0, **options})

    def read_matrix(self, name):
        """Read the CSV file ``name`` as an array of floats."""
        return self.read_table(name).to_numpy(float)

    def read_cases(self, name):
        """Read the list of test cases, with R's result for each, from ``name``.json."""
        path = self.directory / f"{name}.json"
        cases = json.loads(path.read_text())["cases"]
        assert cases
        return cases


@pytest.fixture(scope="session")
def committed_reference():
    return Reference(TESTS_DIRECTORY / "fixtures/reference")


@pytest.fixture(scope="session")
def full_reference():
    if not os.environ.get("JOFC_REFERENCE"):
        pytest.skip("set JOFC_REFERENCE to the directory of R's results on further data sets")
    return Reference(Path(os.environ["JOFC_REFERENCE"]))


@pytest.fixture(params=["committed", "full"])
def reference(request):
    return request.getfixturevalue(f"{request.param}_reference")


@pytest.fixture
def write_file(tmp_path):
    """A function that writes text or bytes to a temporary file, and returns its path."""

    def write(content, name="m.txt"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write
