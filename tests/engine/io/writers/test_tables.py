import gzip

import pyarrow as pa
import pytest

import dlsm
from dlsm.engine.io.writers.formats import TABLE_FORMATS
from dlsm.engine.io.writers.tables import write_table

AMBIGUOUS_IDS = [
    *("#tag", "# comment", "#", "% comment", "%%MatrixMarket", " leading", "trailing ", "\xa0padded", "\ufeffmarked"),
    *("source", "target", "id", "007", "7", "7.0", "1e3", "-5", "nan", "NA", "null", "*Vertices"),
    *("two words", "a,b", "a;b", "a|b", "a\tb", "a\nb", "a\rb", "a\r\nb", '"', '"quoted"', 'say "hi"', "it's", "{a,b}"),
]


def test_only_ambiguous_text_is_quoted(tmp_path):
    batch = pa.record_batch({"id": ["plain", "a,b", "#c", " d", 'e"f', "g\th", "", None], "size": range(8)})
    assert write_table(tmp_path / "a.tsv", [batch[:3], batch[:0], batch[3:]]) == 8
    expected = 'id\tsize\nplain\t0\na,b\t1\n"#c"\t2\n" d"\t3\n"e""f"\t4\n"g\th"\t5\n""\t6\n\t7\n'
    assert (tmp_path / "a.tsv").read_text() == expected


def test_gzip_without_header(tmp_path):
    write_table(tmp_path / "a.tsv.gz", [pa.record_batch({"source": [1, 2], "target": [3, 4]})], header=False)
    assert gzip.decompress((tmp_path / "a.tsv.gz").read_bytes()) == b"1\t3\n2\t4\n"


def test_vectors_become_columns_and_lists_stay_in_one_field(tmp_path):
    vectors = pa.array([[0.1, 2], [3, 4]], pa.list_(pa.float32(), 2))
    write_table(tmp_path / "a.csv", [pa.record_batch({"z": vectors, "layer": [[5, 6], []]})])
    assert (tmp_path / "a.csv").read_text() == "z_0,z_1,layer\n0.1,2,5 6\n3,4,\n"


@pytest.mark.parametrize("extension", TABLE_FORMATS)
def test_every_written_id_is_read_back_as_the_same_node(extension, tmp_path):
    targets = AMBIGUOUS_IDS[1:] + AMBIGUOUS_IDS[:1]
    write_table(tmp_path / f"edges{extension}", [pa.record_batch({"source": AMBIGUOUS_IDS, "target": targets})])
    graph = dlsm.prepare(tmp_path / f"edges{extension}", tmp_path / "graph")
    assert sorted(graph.node_ids.to_pylist()) == sorted(AMBIGUOUS_IDS)
    assert graph.edge_count == len(targets)
    assert graph.has_edges(graph.lookup(AMBIGUOUS_IDS), graph.lookup(targets)).all()


def test_unsupported_extension_is_rejected(tmp_path):
    with pytest.raises(dlsm.DlsmError, match=r"a\.xlsx.*expected \.parquet"):
        write_table(tmp_path / "a.xlsx", [])
