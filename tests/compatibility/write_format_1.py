"""Writes `format_1/` with the released version. Run it in a checkout of commit 4aa9542, with the directory as argument.

It is kept as the record of how the artifacts were made, and imports internals that only that commit has.
"""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import scipy.sparse
import torch

import dlsm
from dlsm.engine.run import Run, start_run
from dlsm.engine.training.trainer import Runtime, fit
from dlsm.launch.commands import build_parser
from dlsm.launch.config import combine

NODE_COUNT = 120
NARROW = {"input_width": 12, "hidden": [12], "steps": 30}
DLSM = NARROW | {"ladder": [4, 8], "dimensions": 8}
LGVG = NARROW | {"model": "lgvg", "ladder": [4, 8]}
BATCHES = {"batch_edges": 128, "fanout": 4, "negatives": 32}
FEATURES = {"nodes": "nodes.txt", "features": "features.csv", "labels": "labels.csv"}
WORDS = {"nodes": "nodes.txt", "features": "words.npz", "labels": "labels.csv"}
FINISHED_RUNS = {
    "dlsm": ("edges.csv", DLSM),
    "dlsm-features": ("edges.csv", DLSM | FEATURES | {"table": True}),
    "dlsm-sparse-features": ("edges.csv", DLSM | WORDS | {"table": False, "hidden": [12, 12]}),
    "dlsm-paper": ("edges.csv", DLSM | {"preset": "paper"}),
    "dlsm-gcn": ("edges.csv", DLSM | {"encoder": "gcn"}),
    "dlsm-symmetric": ("symmetric.csv", DLSM),
    "dlsm-two-workers": ("edges.csv", DLSM | BATCHES | {"sampler": "subgraph", "workers": 2}),
    "lgvg": ("edges.csv", LGVG),
    "lgvg-x-undirected": ("edges.csv", LGVG | WORDS | {"side_information": True, "undirected": True}),
    "vgae": ("edges.csv", NARROW | {"model": "vgae", "dimensions": 8}),
    "gravity": ("edges.csv", NARROW | {"model": "gravity", "dimensions": 8}),
}
INTERRUPTED_RUNS = {
    "interrupted": ("edges.csv", DLSM | BATCHES | {"sampler": "neighbor"}),
    "interrupted-features": ("edges.csv", DLSM | FEATURES),
    "interrupted-symmetric": ("symmetric.csv", LGVG),
}
LOSS_CURVES = {
    "dlsm-full": DLSM,
    "dlsm-neighbor": DLSM | BATCHES | {"sampler": "neighbor"},
    "dlsm-subgraph": DLSM | BATCHES | {"sampler": "subgraph", "layer_norm": False, "dropout": 0.0},
    "dlsm-sparse-features": DLSM | WORDS,
    "dlsm-paper": DLSM | {"preset": "paper"},
    "lgvg": LGVG,
    "gravity": NARROW | {"model": "gravity", "dimensions": 8},
}


def write_inputs():
    random = np.random.default_rng(0)
    sources = np.arange(900) % NODE_COUNT
    targets = np.where(random.random(900) < 0.85, sources // 20 * 20 + random.integers(20, size=900), sources // 9)
    edges = np.stack([sources, targets], 1)

    def write_pairs(name, pairs):
        Path(name).write_text("source,target\n" + "".join(f"n{source},n{target}\n" for source, target in pairs))

    write_pairs("edges.csv", edges)
    write_pairs("symmetric.csv", np.concatenate([edges, edges[:, ::-1]]))
    write_pairs("pairs.csv", np.concatenate([edges[:20], random.integers(NODE_COUNT, size=(20, 2))]))
    Path("new_edges.csv").write_text("source,target\nnew,n1\nn2,new\nnew,n5\n")
    Path("nodes.txt").write_text("".join(f"n{node}\n" for node in range(NODE_COUNT)))
    groups = np.arange(NODE_COUNT) // 20
    Path("labels.csv").write_text("id,label\n" + "".join(f"n{node},g{group}\n" for node, group in enumerate(groups)))
    features = np.stack([groups + random.normal(size=NODE_COUNT), 2000 + random.integers(20, size=NODE_COUNT)], 1)
    rows = "".join(f"n{node},{x:.3f},{year:.0f}\n" for node, (x, year) in enumerate(features))
    Path("features.csv").write_text("id,x,year\n" + rows)
    Path("new_features.csv").write_text("id,x,year\nnew,0.5,2010\n")
    words = random.random((NODE_COUNT, 24)) < np.where(groups[:, None] == np.arange(24) // 4, 0.6, 0.05)
    scipy.sparse.save_npz("words.npz", scipy.sparse.csr_array(words.astype(np.float32)))


def read_losses(run_directory):
    return [json.loads(line)["loss"] for line in Path(run_directory, "log.jsonl").read_text().splitlines()]


def describe_finished_run(name, edges, options):
    run = dlsm.train(edges, name, progress=False, **options)
    expected = {"edges": edges, "options": options, "summary": run.summary, "metrics": run.evaluate()}
    expected["scores"] = run.score("pairs.csv")["score"].to_pylist()
    expected["recommendations"] = run.recommend(["n3", "n77"], k=3)["target"].to_pylist()
    if options.get("features") != "words.npz":
        new_features = {"features": "new_features.csv"} if "features" in options else {}
        expected["new_node"] = run.embed("new_edges.csv", **new_features)["z"].to_pylist()[0]
    return expected


def describe_interrupted_run(name, edges, options):
    graph_options, settings, _ = combine(None, None, options)
    start_run(edges, name, graph_options, settings, None, None, 1, False)
    try:
        fit(Run(name), Runtime(torch.device("cpu"), interrupted=lambda: True))
    except KeyboardInterrupt:
        shutil.copytree(name, "resumed")
    run = dlsm.train(edges, "resumed", progress=False, **options)
    expected = {"edges": edges, "options": options, "scores": run.score("pairs.csv")["score"].to_pylist()}
    expected["losses"] = read_losses("resumed")
    shutil.rmtree("resumed")
    return expected


def record_loss_curve(options):
    """The options that it returns name every resolved value, so that they do not depend on later defaults."""
    dlsm.train("edges.csv", "curve", progress=False, **options)
    manifest = json.loads(Path("curve/run.json").read_text())
    unused = ("ladder", "concentration") if options.get("model") == "gravity" else ()
    unused += ("dimensions",) if options.get("model") == "lgvg" else ()
    resolved = {name: value for name, value in manifest["plan"].items() if value is not None and name not in unused}
    expected = {"options": options | resolved, "losses": read_losses("curve")}
    shutil.rmtree("curve")
    return expected


def list_flags():
    commands = build_parser()._subparsers._group_actions[0].choices
    return {
        name: sorted(flag for action in parser._actions for flag in action.option_strings)
        for name, parser in commands.items()
    }


if __name__ == "__main__":
    import os

    os.makedirs(sys.argv[1])
    os.chdir(sys.argv[1])
    write_inputs()
    dlsm.prepare("edges.csv", "graph", **FEATURES)
    content = {
        "flags": list_flags(),
        "finished_runs": {name: describe_finished_run(name, *case) for name, case in FINISHED_RUNS.items()},
        "interrupted_runs": {name: describe_interrupted_run(name, *case) for name, case in INTERRUPTED_RUNS.items()},
        "loss_curves": {name: record_loss_curve(options) for name, options in LOSS_CURVES.items()},
    }
    dlsm.load("dlsm").export("dlsm.parquet")
    Path("expected.json").write_text(json.dumps(content, indent=1) + "\n")
