import argparse
import json
from pathlib import Path

from bench.record import print_table, save_results


def test_results_are_stored_with_settings_and_without_local_paths(tmp_path):
    arguments = argparse.Namespace(results=tmp_path, graph=Path("/home/ann/edges.tsv"), steps=3)
    record = json.loads(save_results("step", arguments, [{"ms": 1.5}]).read_text())
    assert record["settings"] == {"graph": "edges.tsv", "steps": 3}
    assert record["results"] == [{"ms": 1.5}]
    assert {"python", "torch", "numba"} <= record["versions"].keys()


def test_table_has_a_column_for_every_key(capsys):
    print_table([{"name": "a", "ms": 1.23456}, {"name": "b", "rows": 7}])
    assert capsys.readouterr().out == "| name | ms | rows |\n|---|---|---|\n| a | 1.235 |  |\n| b |  | 7 |\n\n"
