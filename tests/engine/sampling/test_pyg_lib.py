import sys

import pytest
import torch

import dlsm
from dlsm.engine.sampling.pyg_lib import PygLibNeighborSampler
from dlsm.kernels.sampling import EdgeMask
from tests.peers import needs_pyg_lib
from tests.support.batches import describe_batch, make_sampler, sample_batches
from tests.support.graphs import build_graph, generate_edges, make_edge_table

PYG_LIB = {"sampler": "neighbor", "sampler_backend": "pyg-lib"}


def test_a_missing_pyg_lib_is_explained_and_leaves_no_run(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyg_lib", None)
    with pytest.raises(dlsm.DlsmError, match="install it from conda-forge"):
        dlsm.train("demo", tmp_path / "run", device="cpu", **PYG_LIB)
    assert not (tmp_path / "run").exists()


def test_the_full_sampler_refuses_pyg_lib(tmp_path):
    with pytest.raises(dlsm.DlsmError, match="sampler='neighbor'"):
        dlsm.train([(0, 1)], tmp_path / "run", sampler_backend="pyg-lib", device="cpu")


@needs_pyg_lib
def test_with_a_fanout_above_every_degree_both_backends_give_one_batch(tmp_path):
    graph = build_graph(tmp_path, generate_edges(200, 1500))
    native_batches, pyg_lib_batches = (
        [describe_batch(batch) for batch in sample_batches(make_sampler(graph, **options, fanout=200), 2)]
        for options in ({"sampler": "neighbor"}, PYG_LIB)
    )
    assert native_batches == pyg_lib_batches


@needs_pyg_lib
def test_samples_are_uniform_and_depend_only_on_the_seeds(tmp_path):
    sampler = make_sampler(build_graph(tmp_path, [(0, leaf) for leaf in range(1, 24)]), **PYG_LIB)
    sample_neighbors = PygLibNeighborSampler(sampler.graph)
    hub = torch.zeros(1, dtype=torch.int32)
    state = torch.get_rng_state()

    def sample_step(step):
        return sample_neighbors(sampler.graph.out_edges, hub, sampler.derive_seeds(step), EdgeMask(0, False), 5).nodes

    samples = [sample_step(step) for step in range(2300)]
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.cat(samples).flatten().bincount()[1:].tolist() == pytest.approx([500] * 23, abs=80)
    torch.manual_seed(7)
    assert torch.equal(sample_step(3), samples[3])


@needs_pyg_lib
def test_training_learns_and_repeats(tmp_path):
    edges = make_edge_table(generate_edges(300, 3000))
    options = PYG_LIB | {"steps": 120, "batch_edges": 512, "device": "cpu"}
    first, second = (dlsm.train(edges, tmp_path / name, progress=False, **options).evaluate() for name in "ab")
    assert first == second
    assert first["auc"] > 0.8
