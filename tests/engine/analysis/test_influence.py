import numpy as np
import pytest
from scipy import integrate, special, stats

import dlsm
from dlsm.engine.analysis.influence import compute_existence_log_odds, compute_strengths
from tests.support.graphs import generate_edges

DEVIATION = 0.6
RATE = 0.8
PRIOR = 0.3
# Their mean is (1, 1, 1), from which the first three lie in orthogonal directions.
NEIGHBORS = 1 + np.concatenate([np.diag([2.0, 3.0, 1.0]), -np.diag([2.0, 3.0, 1.0])])
EDGES = np.concatenate([generate_edges(60, 400), [[60, 0]]])


def integrate_odds(offset, directions):
    """Return the odds of the first of two influences. Each is a mixture of zero and an exponential."""

    def compute_likelihood(first, second):
        return np.exp(-np.square(offset - first * directions[0] - second * directions[1]).sum() / (2 * DEVIATION**2))

    def integrate_slab(function):
        return PRIOR * integrate.quad(lambda r: function(r) * RATE * np.exp(-RATE * r), 0, 30)[0]

    def marginalize_second(first):
        slab = integrate_slab(lambda second: compute_likelihood(first, second))
        return (1 - PRIOR) * compute_likelihood(first, 0) + slab

    return integrate_slab(marginalize_second) / ((1 - PRIOR) * marginalize_second(0))


@pytest.mark.parametrize(("angle", "tolerance"), [(np.pi / 2, 1e-6), (0.6, 0.06), (2.5, 0.06)])
@pytest.mark.parametrize("offset", [(1.5, 0.4, 0.3), (-0.5, 1.0, 0.0)])
def test_odds_match_numerical_integration(angle, tolerance, offset):
    offset = np.array(offset)
    directions = np.array([[1, 0, 0], [np.cos(angle), np.sin(angle), 0]])
    expected = np.log([integrate_odds(offset, directions), integrate_odds(offset, directions[::-1])])
    actual = compute_existence_log_odds(offset, directions, DEVIATION, RATE, PRIOR)
    assert actual == pytest.approx(expected, abs=tolerance)


def test_odds_are_exact_far_in_the_tails():
    offset = np.array([60.0, -60.0])
    a = offset / DEVIATION - RATE * DEVIATION
    expected = np.log(PRIOR / (1 - PRIOR) * RATE * DEVIATION) + stats.norm.logcdf(a) - stats.norm.logpdf(a)
    assert compute_existence_log_odds(offset, np.eye(2), DEVIATION, RATE, PRIOR) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("planted", [(0.5, 1.2, 0), (3.5, 0.2, 2), (0, 0, 0)])
def test_strengths_recover_planted_influences(planted):
    position = 1 + np.array(planted)
    strengths = compute_strengths(position, NEIGHBORS, np.linalg.norm(NEIGHBORS - position, axis=1))
    assert strengths == pytest.approx([*planted, 0, 0, 0], abs=1e-7)


@pytest.mark.parametrize(("observed", "expected"), [(0.5, 1.1), (0.9, 0.3), (3.0, 4.0)])
def test_rescaled_distance_gives_the_strength_of_the_point_at_that_distance(observed, expected):
    ray = np.array([1, 0.5, 0])
    distances = np.linalg.norm(NEIGHBORS - (1 + expected * ray), axis=1)
    assert compute_strengths(1 + observed * ray, NEIGHBORS, distances)[0] == pytest.approx(expected)


@pytest.mark.parametrize("factors", ["both", "none"])
def test_run_gives_a_row_per_neighbor_with_the_strength_of_its_scores(factors, tmp_path):
    run = dlsm.train(EDGES, tmp_path / "run", factors=factors, steps=10, ranker=False, progress=False)
    table = run.influence(0)
    targets = set(EDGES[EDGES[:, 0] == 0, 1])
    sources = set(EDGES[EDGES[:, 1] == 0, 0])
    directions = dict.fromkeys(targets, "out") | dict.fromkeys(sources, "in") | dict.fromkeys(targets & sources, "both")
    neighbors = table["neighbor"].to_pylist()
    assert dict(zip(neighbors, table["edge"].to_pylist(), strict=True)) == directions
    assert (np.diff(table["log_odds"]) <= 0).all()
    assert np.allclose(table["probability"], special.expit(table["log_odds"].to_numpy()))
    assert run.influence(0) == table

    # By Eq. 1, a distance is β₀ minus the score.
    distances = []
    for neighbor in neighbors:
        pairs = {"out": [(0, neighbor)], "in": [(neighbor, 0)], "both": [(0, neighbor), (neighbor, 0)]}
        distances.append(run.metadata["beta"][0] - run.score(pairs[directions[neighbor]])["score"].to_numpy().mean())
    positions = {row["id"]: np.array(row["z"]) for row in run.embeddings(["z"]).to_pylist()}
    neighbor_positions = np.stack([positions[neighbor] for neighbor in neighbors])
    unit = np.linalg.norm(neighbor_positions - positions[0], axis=1).sum() / sum(distances)
    expected = compute_strengths(positions[0], neighbor_positions, unit * np.array(distances))
    assert expected.max() > 0.1
    assert table["strength"].to_numpy() == pytest.approx(expected, abs=1e-3)

    for node, message in (60, "fewer than two"), (2.5, "2.5"), (None, "None"), ([0, 1], r"\[0, 1\]"):
        with pytest.raises(dlsm.DlsmError, match=message):
            run.influence(node)


def test_model_without_factors_is_rejected(tmp_path):
    run = dlsm.train(EDGES, tmp_path / "run", model="vgae", steps=2, ranker=False, progress=False)
    with pytest.raises(dlsm.DlsmError, match="`model='dlsm'`"):
        run.influence(0)
