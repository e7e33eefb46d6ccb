"""Both papers' tables and sweeps, as mean ± standard deviation over random 85/5/10 splits, with the published figures.

Each finished run is a line of the --runs file, and is reused while its graph and its resolved settings are unchanged.
After a change to the code, delete that file. The headline experiments run first.
"""

import argparse
import hashlib
import json
import math
import multiprocessing
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from typing import Any, NamedTuple

import torch
from threadpoolctl import threadpool_limits

import dlsm
from bench.degree_correlation import compute_degree_correlations
from bench.paper_layout import Row, pivot_results
from bench.paper_tables import COMMUNITY_METRICS, DATASETS, MODELS, TABLES, Experiment, Table
from bench.record import RESULTS_DIRECTORY, print_table
from dlsm.engine.artifacts.run_directory import RunDirectory
from dlsm.engine.config.merge import merge_options
from dlsm.engine.config.options import DeviceName
from dlsm.engine.graph.graph import Graph
from dlsm.engine.models.registry import resolve_plan

KEY_VERSION = 1
HEADLINE_SPLIT_COUNT = 10
SPLIT_COUNT = 3
PRESETS = ("default", "paper")


class Job(NamedTuple):
    """One training run of an experiment."""

    key: str  # A hash of the graph and the resolved settings.
    experiment: Experiment
    graph: Graph
    settings: dict[str, Any]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the benchmark's options."""
    data_help = "has a directory per graph, with edges.tsv.gz, nodes.txt and any features.npz and labels.tsv"
    splits_help = f"default: {HEADLINE_SPLIT_COUNT} for DLSM with default settings, otherwise {SPLIT_COUNT}"
    parser.add_argument("--data", type=Path, required=True, help=data_help)
    parser.add_argument("--runs", type=Path, default=RESULTS_DIRECTORY / "papers-runs.jsonl", help="finished runs")
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--graphs", nargs="+", choices=DATASETS, default=list(DATASETS))
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--presets", nargs="+", choices=PRESETS, default=list(PRESETS))
    parser.add_argument("--splits", type=int, help=splits_help)
    parser.add_argument("--steps", type=int, help="overrides the step count of every run")
    parser.add_argument("--jobs", type=int, default=1, help="concurrent runs; they share the threads and the GPU")
    parser.add_argument("--device", choices=("auto", "cpu", "cuda"), default="auto")
    parser.add_argument("--max-seconds", type=float, help="start no run after this time; 0 only prints the tables")


def run(arguments: argparse.Namespace) -> dict[str, list[Row]]:
    """Train what the --runs file lacks, print the tables, and return the rows of each."""
    deadline = time.time() + (math.inf if arguments.max_seconds is None else arguments.max_seconds)
    tables = {name: _filter_table(TABLES[name], arguments) for name in arguments.tables}
    experiments = dict.fromkeys(experiment for table in tables.values() for experiment in table.experiments)
    arguments.runs.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as directory, arguments.runs.open("a+") as runs_file:
        runs_file.seek(0)
        records = {record["key"]: record for record in map(json.loads, runs_file)}
        graph_names = {experiment.graph for experiment in experiments}
        graphs = {name: _prepare_graph(arguments.data, name, Path(directory)) for name in graph_names}
        jobs = {experiment: _list_jobs(experiment, graphs[experiment.graph], arguments) for experiment in experiments}
        pending_jobs: dict[str, Job] = {}
        for job in sorted((job for group in jobs.values() for job in group), key=_get_sort_key):
            if job.key not in records:
                pending_jobs.setdefault(job.key, job)  # Experiments can share a run.
        for record in _run_jobs(list(pending_jobs.values()), arguments, deadline):
            records[record["key"]] = record
            print(json.dumps(record), file=runs_file, flush=True)
            print(f"{len(pending_jobs.keys() - records.keys())} runs remain after {record}", file=sys.stderr)

    results = {}
    for name, table in tables.items():
        results[name] = [
            _summarize_records(table, experiment, [records[job.key] for job in jobs[experiment] if job.key in records])
            for experiment in table.experiments
        ]
        for metrics, compare_published in (table.metrics[:2], True), (table.metrics[2:], False):
            if results[name] and metrics:
                print(f"### {table.title}: {' / '.join(metrics)}\n")
                print_table(pivot_results(results[name], metrics, compare_published))
    return results


def _filter_table(table: Table, arguments: argparse.Namespace) -> Table:
    experiments = [
        item
        for item in table.experiments
        if item.graph in arguments.graphs and item.model in arguments.models and item.preset in arguments.presets
    ]
    return table._replace(experiments=experiments)


def _prepare_graph(data_directory: Path, name: str, output_directory: Path) -> Graph:
    dataset = DATASETS[name]
    directory = data_directory / dataset.directory
    if not (directory / "edges.tsv.gz").is_file():
        raise SystemExit(f"{directory} has no edges.tsv.gz; correct --data, or omit {name} from --graphs.")
    return dlsm.prepare(
        directory / "edges.tsv.gz",
        output_directory / name,
        nodes=directory / "nodes.txt",
        features=directory / "features.npz" if dataset.has_features else None,
        labels=directory / "labels.tsv" if (directory / "labels.tsv").exists() else None,
        undirected=dataset.undirected,
    )


def _list_jobs(experiment: Experiment, graph: Graph, arguments: argparse.Namespace) -> list[Job]:
    default_split_count = HEADLINE_SPLIT_COUNT if experiment.is_headline and experiment.model == "dlsm" else SPLIT_COUNT
    jobs = []
    for seed in range(arguments.splits or default_split_count):
        settings = experiment.settings | {"seed": seed} | ({"steps": arguments.steps} if arguments.steps else {})
        overrides = {name: value for name, value in settings.items() if name != "preset"}
        plan = resolve_plan(merge_options(experiment.settings.get("preset"), None, overrides).settings, graph)
        # Settings that cannot affect the figures are not part of the key.
        del plan["ranker"]
        if graph.features is None:
            del plan["standardize_features"]
        description = json.dumps([KEY_VERSION, graph.fingerprint, plan], sort_keys=True)
        jobs.append(Job(hashlib.sha256(description.encode()).hexdigest()[:12], experiment, graph, settings))
    return jobs


def _get_sort_key(job: Job) -> tuple[bool, bool, int]:
    return not job.experiment.is_headline, bool(job.experiment.swept_settings), job.settings["seed"]


def _run_jobs(jobs: list[Job], arguments: argparse.Namespace, deadline: float) -> Iterator[Row]:
    """Yield the record of each job that succeeds. Processes are reused, since starting one outlasts a small run."""
    if arguments.jobs == 1 or time.time() >= deadline:
        yield from filter(None, (_run_job(job, arguments.device, deadline) for job in jobs))
        return
    thread_count = max(1, torch.get_num_threads() // arguments.jobs)
    pool = ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("spawn"), _limit_threads, (thread_count,))
    try:
        futures = [pool.submit(_run_job, job, arguments.device, deadline) for job in jobs]
        yield from filter(None, (future.result() for future in as_completed(futures)))
    finally:
        pool.shutdown(cancel_futures=True)


def _limit_threads(thread_count: int) -> None:
    import sklearn.cluster  # noqa: F401  Its thread pool can be limited only after it is loaded.

    threadpool_limits(thread_count)
    torch.set_num_threads(thread_count)


def _run_job(job: Job, device: DeviceName, deadline: float) -> Row | None:
    if time.time() >= deadline:
        return None
    record = {"key": job.key, "graph": job.experiment.graph, "settings": job.settings}
    with tempfile.TemporaryDirectory() as directory:
        try:
            trained_run = dlsm.train(
                job.graph.path, directory, device=device, progress=False, ranker=False, **job.settings
            )
            metrics = {**trained_run.evaluate(), "seconds": trained_run.summary["seconds"]}
        except dlsm.DlsmError as error:
            print(f"No result for {record}: {error}", file=sys.stderr)
            return None
        if job.graph.labels is not None and not job.graph.undirected:
            summary = trained_run.communities(min_size=DATASETS[job.experiment.graph].min_class_size).summary
            metrics |= {name: value for name, value in summary.items() if name in COMMUNITY_METRICS}
        if job.experiment.model == "dlsm":
            metrics |= compute_degree_correlations(RunDirectory(directory))
    figures = {name: round(value, 5) for name, value in metrics.items() if isinstance(value, float)}
    return record | {"backend": trained_run.summary["backend"]} | figures


def _summarize_records(table: Table, experiment: Experiment, records: list[Row]) -> Row:
    row: Row = {"graph": experiment.graph, "model": experiment.model, "preset": experiment.preset}
    for name, value in experiment.swept_settings:
        row["swept"] = str(len(value) if name == "ladder" else value)
    for metric in table.metrics:
        percentages = [100 * record[metric] for record in records]
        deviation = f" ± {statistics.stdev(percentages):.1f}" if len(percentages) > 1 else ""
        row[metric] = f"{statistics.mean(percentages):.1f}{deviation}" if percentages else ""
    if experiment.published:
        row["published"] = " / ".join(map(str, experiment.published))
    return row | {"splits": len(records)}
