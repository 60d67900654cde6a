"""The joint embeddings, against reference results from R."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist, pdist

import jofc


@pytest.fixture
def helm(full_reference):
    """Helm's colour data: 16 dissimilarity matrices of 10 colours."""
    table = full_reference.read_table("helm.csv", index_col=[0, 1])
    return table.to_numpy(float).reshape(16, 10, 10)


def test_cca_matches_r_cancor(reference):
    for case in reference.read_cases("cancor"):
        table = reference.read_table(case["input"])
        blocks = [table[case[f"{side}_columns"]].to_numpy() for side in "xy"]
        model = jofc.CCA(2, ridge=0).fit([cdist(block, block) for block in blocks])
        assert_allclose(model.correlations_, case["correlations"], rtol=1e-8)
        for side, block, points in zip("xy", blocks, model.embedding_, strict=True):
            expected_variates = (block - case[f"{side}_center"]) @ case[f"{side}_coef"]
            variates = points / model.correlations_ / len(points) ** 0.5
            assert_allclose(abs(variates), abs(expected_variates), atol=1e-8)


def test_distatis_matches_r(full_reference, helm):
    for case in full_reference.read_cases("distatis"):
        Ds = helm if case["squared"] else np.sqrt(helm)  # jofc.DISTATIS always squares its input
        model = jofc.DISTATIS(3, norm=case["norm"].lower()).fit(Ds)
        assert_allclose(model.rv_, case["rv"], atol=1e-8)
        assert_allclose(model.weights_, case["alpha"], atol=1e-8)
        assert_allclose(model.eigenvalues_, case["compromise_eigenvalues"][:3], rtol=1e-8)
        signs = np.sign((model.compromise_ * case["factor_scores"]).sum(axis=0))
        assert_allclose(model.compromise_ * signs, case["factor_scores"], atol=1e-8)
        expected_partial_scores = case["partial_scores_first_subject"]
        assert_allclose(model.embedding_[0] * signs, expected_partial_scores, atol=1e-8)


def test_indscal_and_jofc_match_r_three_way_scaling(full_reference, helm):
    cases = {case["name"]: case for case in full_reference.read_cases("three_way")}
    assert set(cases) == {"indscal", "identity", "idioscal"}
    case = cases["indscal"]
    indscal = jofc.INDSCAL(2).fit(helm)
    assert indscal.stress_ == pytest.approx(case["stress"], rel=2e-3)
    indscal.set_params(tol=1e-12).fit(helm)
    for weights, expected_weights in zip(indscal.weights_, case["subject_weights"], strict=True):
        expected_distances = pdist(np.array(case["group_space"]) @ expected_weights)
        assert_allclose(pdist(indscal.group_space_ * weights), expected_distances, atol=1e-3)

    # The identity model, one configuration for all conditions, is JOFC's limit as w goes to 1.
    joint = jofc.JOFC(2, w=1 - 1e-9).fit(helm)
    stress = np.sqrt(joint.fidelity_ * 10 * 9)
    assert stress == pytest.approx(cases["identity"]["stress"], rel=2e-3)
    # IDIOSCAL, which also rotates each condition, is not implemented: the paper does not compare
    # with it. It generalises INDSCAL, so its stress is a lower bound.
    assert cases["idioscal"]["stress"] < indscal.stress_


def test_rescaled_copies_of_one_matrix_match_r_single_matrix_scaling(committed_reference):
    D = committed_reference.read_matrix("eurodist.csv")
    Ds = [D, 1.6 * D, D / 1000]
    smacof = committed_reference.read_cases("smacof_ratio")[0]
    expected_distances = pdist(smacof["points"]) * smacof["scale_to_input_units"]
    for model in (jofc.JOFC(tol=1e-12), jofc.PrM(tol=1e-12)):
        distances = pdist(model.fit(Ds).embedding_[2]) * np.linalg.norm(D)
        assert_allclose(distances, expected_distances, rtol=1e-4)
    assert jofc.INDSCAL(tol=1e-12).fit(Ds).stress_ == pytest.approx(smacof["stress"], rel=1e-6)

    [cmdscale] = committed_reference.read_cases("cmdscale")
    compromise = jofc.DISTATIS(cmdscale["k"]).fit(Ds).compromise_
    scale = cmdscale["eigenvalues"][0] ** 0.5
    assert_allclose(pdist(compromise) * scale, pdist(cmdscale["points"]))
