"""Fixtures shared by the tests and the doctests."""

import sys

import numpy as np
import pandas as pd
import pytest

import jofc


@pytest.fixture(autouse=True)
def doctest_environment(doctest_namespace, request, monkeypatch):
    """Provide jofc, np and pd to doctests, and skip those whose data set is not downloaded."""
    doctest_namespace.update(jofc=jofc, np=np, pd=pd)
    module_name, _, function_name = request.node.name.rpartition(".")
    if module_name.startswith("jofc.experiments"):
        monkeypatch.setenv("JOFC_OFFLINE", "1")  # tests must not download
    if module_name == "jofc.experiments.datasets":
        load_dataset = getattr(jofc.experiments, function_name)
        try:
            load_dataset()
        except jofc.experiments.DataUnavailable as error:
            pytest.skip(str(error))


@pytest.fixture(autouse=True)
def figure_cleanup():
    """Close all figures after each test, without importing matplotlib if it is unused."""
    yield
    if "matplotlib.pyplot" in sys.modules:
        sys.modules["matplotlib.pyplot"].close("all")
