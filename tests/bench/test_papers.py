import json

import pytest

import dlsm
from bench import papers
from bench.paper_layout import pivot_results
from bench.paper_tables import TABLES
from dlsm.engine.config.merge import merge_options
from tests.bench.running import run_benchmark


@pytest.fixture
def options(tmp_path):
    directory = tmp_path / "data" / "polblogs"
    dlsm.generate(directory / "edges.tsv.gz", nodes=120, edges=900, communities=2, labels=directory / "labels.tsv")
    (directory / "nodes.txt").write_text("".join(f"{node}\n" for node in range(120)))
    selection = "--tables directed communities --graphs polblogs --models dlsm --presets default --device cpu"
    return f"--data {directory.parent} --runs {tmp_path / 'runs.jsonl'} {selection}"


def test_tables_share_runs_and_resume(options, tmp_path):
    def read_records():
        return [json.loads(line) for line in (tmp_path / "runs.jsonl").read_text().splitlines()]

    run_benchmark(papers, f"{options} --steps 10 --splits 1")
    assert [record["settings"]["seed"] for record in read_records()] == [0]
    results = run_benchmark(papers, f"{options} --steps 10 --splits 2")
    first, second = read_records()
    assert second["settings"]["seed"] == 1

    (link_row,) = results["directed"]
    (community_row,) = results["communities"]
    assert link_row["published"] == "94.8 / 93.7" and link_row["splits"] == 2
    assert community_row["published"] == "92.5 / 92.6"
    for row, metric in (link_row, "auc"), (community_row, "macro_f1"):
        mean, deviation = map(float, row[metric].split(" ± "))
        assert mean == pytest.approx(50 * (first[metric] + second[metric]), abs=0.051)
        assert deviation == pytest.approx(100 * abs(first[metric] - second[metric]) / 2**0.5, abs=0.051)

    results = run_benchmark(papers, f"{options} --steps 11 --splits 2 --max-seconds 0")
    assert results["directed"][0]["splits"] == 0


def test_result_below_published_figure_is_marked():
    common = {"model": "dlsm", "preset": "default", "splits": 3, "auc": "95.0 ± 0.1", "published": "95.0 / 94.0"}
    results = [common | {"graph": "equal", "ap": "94.0 ± 0.2"}, common | {"graph": "below", "ap": "93.9 ± 0.2"}]
    assert pivot_results(results, ("auc", "ap"), compare_published=True) == [
        {"": "dlsm, published", "equal": "95.0 / 94.0", "below": "95.0 / 94.0"},
        {"": "dlsm, default", "equal": "95.0±0.1 / 94.0±0.2", "below": "95.0±0.1 / 93.9±0.2 ▾"},
    ]


def test_every_experiment_has_valid_settings_and_none_trains_on_labels():
    for experiment in {experiment for table in TABLES.values() for experiment in table.experiments}:
        overrides = dict(experiment.settings)
        settings = merge_options(overrides.pop("preset", None), None, overrides).settings
        assert not settings["side_information"] or settings["label_weight"] == 0
