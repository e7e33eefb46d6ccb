import tracemalloc

import numpy as np
import pyarrow as pa
import pytest

from dlsm import DlsmError
from dlsm.engine.io.writers.chunked_table import ChunkedTable
from dlsm.engine.io.writers.embeddings import write_embedding_table
from dlsm.engine.io.writers.formats import EXPORT_FORMATS
from tests.support.exports import read_positions

BINARY_FORMATS = [".parquet", ".npz", ".safetensors"]


def build_table(ids, width=3):
    """Return a table in which every element of row r of `z` is r."""
    ids = pa.array(ids)

    def read_column(name, rows):
        if name == "id":
            return ids[rows]
        return pa.FixedSizeListArray.from_arrays(np.arange(rows.start, rows.stop, dtype="f4").repeat(width), width)

    return ChunkedTable(pa.schema({"id": ids.type, "z": pa.list_(pa.float32(), width)}), len(ids), read_column)


@pytest.mark.parametrize("extension", EXPORT_FORMATS)
def test_rows_follow_their_ids_across_chunks(extension, tmp_path, monkeypatch):
    monkeypatch.setattr(ChunkedTable, "split_rows", lambda *arguments: [slice(0, 7), slice(7, 8), slice(8, 20)])
    expected_ids = [f"é{row}" for row in range(20)]
    write_embedding_table(tmp_path / f"a{extension}", build_table(expected_ids))
    ids, z = read_positions(tmp_path / f"a{extension}")
    assert ids == expected_ids
    assert z.tolist() == [[row] * 3 for row in range(20)]


def test_word2vec_bytes(tmp_path):
    write_embedding_table(tmp_path / "a.txt", build_table(["Zoë", '"#7"'], 2))
    assert (tmp_path / "a.txt").read_bytes() == '2 2\nZoë 0 0\n"#7" 1 1\n'.encode()


@pytest.mark.parametrize("extension", [*BINARY_FORMATS, ".tsv", ".csv"])
def test_ids_with_delimiters_and_line_breaks_are_preserved(extension, tmp_path):
    ids = ["a\tb", "c,d", 'e"f', "g\nh", " i ", "j\rk", "# l"]
    if extension in BINARY_FORMATS:
        ids.append("ends\0")
    write_embedding_table(tmp_path / f"a{extension}", build_table(ids))
    assert read_positions(tmp_path / f"a{extension}")[0] == ids


@pytest.mark.parametrize("extension", BINARY_FORMATS)
def test_one_long_id_does_not_inflate_the_others(extension, tmp_path):
    ids = [*map(str, range(50_000)), "x" * 10_000]
    write_embedding_table(tmp_path / f"a{extension}", build_table(ids, 1))
    assert (tmp_path / f"a{extension}").stat().st_size < 40 * len(ids)
    assert read_positions(tmp_path / f"a{extension}")[0] == ids


@pytest.mark.parametrize("extension", BINARY_FORMATS)
def test_vector_column_is_never_whole_in_memory(extension, tmp_path):
    table = build_table(np.arange(30_000), 1024)
    tracemalloc.start()
    write_embedding_table(tmp_path / f"a{extension}", table)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    (tmp_path / f"a{extension}").unlink()
    assert peak_bytes < 4 * 30_000 * 1024 / 2


@pytest.mark.parametrize(
    ("name", "invalid_id"),
    [("a.txt", "two words"), ("a.txt", "no\xa0break"), ("a.csv", "@SUM(A1)"), ("a.csv.gz", "=A1")]
    + [("a.tsv", formula) for formula in ("=1+1", " =A1", "+cmd|' /C calc'!A0", "-2+3")],
)
def test_unsupported_id_is_named_and_the_previous_file_is_kept(name, invalid_id, tmp_path):
    (tmp_path / name).write_text("previous")
    with pytest.raises(DlsmError) as error:
        write_embedding_table(tmp_path / name, build_table(["valid", invalid_id]))
    assert repr(invalid_id) in str(error.value)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["previous"]


def test_allow_formulas_writes_them_unchanged(tmp_path):
    write_embedding_table(tmp_path / "a.tsv", build_table(["=1+1"]), allow_formulas=True)
    assert read_positions(tmp_path / "a.tsv")[0] == ["=1+1"]
