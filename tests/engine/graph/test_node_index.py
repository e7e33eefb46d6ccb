import numpy as np
import pyarrow as pa
import pytest

from dlsm.engine.graph import node_index
from dlsm.kernels import hash_table


def test_the_index_agrees_with_a_dict(monkeypatch):
    monkeypatch.setattr(node_index, "BATCH_SIZE", 1 << 12)
    random = np.random.default_rng(0)
    words = ["", "\0", "\0a", "a", "a\0"] + [
        "long-prefix/" * (n % 3) + str(n) for n in random.integers(0, 30_000, 50_000)
    ]
    index, rows = node_index.NodeIndex(), {}
    assert index.add(pa.array(words)).tolist() == [rows.setdefault(word, len(rows)) for word in words]
    assert index.get_ids().to_pylist() == list(rows)
    probes = [*words[:100], "long-prefix/", "missing", None]
    assert index.find(pa.array(probes)).tolist() == [rows.get(word, -1) for word in probes]


def test_long_ids_with_equal_keys_stay_distinct():
    # The key of two words is mix_key(mix_key(first) ^ second), so these two collide.
    def build_id(first):
        return np.array([first, hash_table.mix_key(np.uint64(first))], np.uint64).tobytes()

    data = pa.py_buffer(build_id(1) + build_id(2) + build_id(1))
    colliding = pa.LargeStringArray.from_buffers(3, pa.py_buffer(np.arange(4) * 16), data)
    assert node_index.NodeIndex().add(colliding).tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    ("ids", "expected"),
    [(["3", "4"], [0, 0, -1]), (["3.0", "4.0"], [0, 0, -1]), (["3", "3.1"], [0, -1, -1]), (["3", "3.0"], [0, 1, -1])],
)
def test_integer_and_float_spellings_match_only_among_integers(ids, expected):
    assert node_index.NodeIndex(pa.array(ids)).find(pa.array(["3", "3.0", "03"])).tolist() == expected
