"""User-defined methods and statistics."""

import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

import jofc
from jofc.experiments import gaussian

CONTRIBUTING_PAGE = (Path(__file__).parents[1] / "book/contributing.md").read_text()
DATA = gaussian(60, 40, random_state=0)


class SquareRootPrM(jofc.PrM):
    """PrM on the square roots of the dissimilarities."""

    def fit(self, Ds, y=None):
        """Fit to the square roots of ``Ds``."""
        return super().fit([D**0.5 for D in Ds])

    def transform(self, Rs):
        """Embed the square roots of ``Rs``."""
        return super().transform([np.sqrt(R) for R in Rs])


class WrongShapeEmbedding(jofc.JointEmbedding):
    """A faulty method, whose embedding has too few rows."""

    def embed(self, Ds, d):
        """Return three points for each condition, whatever the number of objects."""
        return [np.ones((3, d))] * 2


@pytest.fixture(scope="module")
def example_namespace():
    """The names that the contributors' page defines, using only the public interface."""
    code = "\n".join(re.findall(r"```python\n(.*?)```", CONTRIBUTING_PAGE, re.DOTALL))
    assert not re.search(r"\._|jofc\.(inputs|scaling|joint|matching)", code)
    namespace = {}
    exec(code, namespace)
    return namespace


@pytest.mark.parametrize("name", ["neighbours_test", "manhattan_test"])
def test_documented_example_has_valid_size_and_power(example_namespace, name):
    test = example_namespace[name]
    samples = [gaussian(39, 100, random_state=seed) for seed in range(20)]
    sizes = [test.fit(sample.train).reject(sample.matched).mean() for sample in samples]
    power = test.reject(samples[-1].unmatched).mean()
    assert np.mean(sizes) < 0.08
    assert power > 0.5


def test_selection_table_lists_custom_parameters_and_statistic(example_namespace):
    methods = [example_namespace["Neighbours"](5, gamma=gamma) for gamma in (3, 7)]
    test = jofc.MatchTest(methods, statistic=example_namespace["compute_manhattan"]).fit(DATA.train)
    assert set(test.selection_.settings) == {"gamma=3", "gamma=7"}
    assert set(test.selection_.statistic) == {"compute_manhattan"}


def test_holdouts_call_overridden_fit_and_transform():
    root_train = [np.sqrt(D) for D in DATA.train]
    root_matched = [np.sqrt(R) for R in DATA.matched]
    test = jofc.MatchTest(SquareRootPrM(4)).fit(DATA.train)
    expected_test = jofc.MatchTest(jofc.PrM(4)).fit(root_train)
    assert_allclose(test.null_, expected_test.null_)
    assert_allclose(test.pairwise(*DATA.matched), expected_test.pairwise(*root_matched))

    table = jofc.holdout(DATA.train, SquareRootPrM(), repeats=3, random_state=0)
    expected_table = jofc.holdout(root_train, jofc.PrM(), repeats=3, random_state=0)
    assert_allclose(table.statistic, expected_table.statistic)


def test_custom_statistic_that_drifts_gives_uniform_pvalues():
    # PrM's coordinates shrink as 1 / n, and only the built-in distance is corrected for that.
    test = jofc.MatchTest(jofc.PrM(5, scaling="classical"), statistic=cdist)
    samples = (gaussian(39, 100, random_state=seed) for seed in range(20))
    pvalues = np.array([test.fit(sample.train).pvalues(sample.matched) for sample in samples])
    assert 0.44 < np.mean(pvalues <= 0.5) < 0.56


@pytest.mark.parametrize(
    "method, statistic, message",
    [
        (
            WrongShapeEmbedding(),
            "distance",
            r"WrongShapeEmbedding.embed must return an array of shape \(48, 2\)",
        ),
        (jofc.PrM(), lambda a, b: (a - b).sum(axis=1), r"in an array of shape \(12, 12\)"),
        (jofc.PrM(), lambda a, b: cdist(a, b) * np.nan, "gave NaN"),
    ],
    ids=["embedding_shape", "statistic_shape", "statistic_nan"],
)
def test_invalid_output_of_custom_code_raises(method, statistic, message):
    with pytest.raises(ValueError, match=message):
        jofc.MatchTest(method, statistic=statistic).fit(DATA.train)
