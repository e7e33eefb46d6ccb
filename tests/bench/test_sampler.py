import sys

import pytest

from bench import sampler
from tests.bench.running import run_benchmark
from tests.peers import needs_pyg_lib


@needs_pyg_lib
def test_both_sides_do_the_same_work():
    rows = run_benchmark(sampler, "--nodes 500 --edges 3000 --seeds 8 --fanout 500 500")
    assert len(rows) == 2
    for row in rows:
        assert (row["dlsm nodes"], row["dlsm edges"]) == (row["pyg-lib nodes"], row["pyg-lib edges"])


def test_a_missing_pyg_lib_is_explained(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyg_lib", None)
    with pytest.raises(SystemExit, match="needs pyg-lib"):
        run_benchmark(sampler, "")
