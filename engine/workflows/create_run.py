"""Creating a run from its inputs, and checking that an existing run has the same inputs and settings."""

import hashlib
import secrets
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dlsm.engine.artifacts.run_directory import (
    FORMAT_VERSION,
    GRAPH_DIRECTORY,
    MANIFEST_FILE,
    SPLIT_DIRECTORY,
    RunDirectory,
)
from dlsm.engine.config.options import DataSource, GraphOptions, RunSettings
from dlsm.engine.errors import DlsmError
from dlsm.engine.graph.graph import Graph
from dlsm.engine.graph.split import PARTS, Split
from dlsm.engine.io.prepare import prepare
from dlsm.engine.io.prepare_split import prepare_split
from dlsm.engine.models.registry import resolve_plan
from dlsm.engine.sampling.pyg_lib import check_pyg_lib
from dlsm.engine.storage.atomic import write_directory_atomically
from dlsm.engine.storage.filesystem import Storage
from dlsm.engine.storage.input_versions import get_input_version
from dlsm.engine.storage.manifest import write_manifest
from dlsm.engine.storage.outputs import check_output
from dlsm.engine.storage.paths import StrPath, get_cache_directory, list_existing_locations, redact_uri
from dlsm.engine.workflows.prepare import NODE_DATA_OPTIONS


@dataclass(frozen=True, kw_only=True)
class RunRequest:
    """The inputs and settings of a run. `worker_count` and `on_gpu` affect only the defaults of a new run."""

    edges: DataSource
    settings: RunSettings
    graph_options: GraphOptions = field(default_factory=GraphOptions)
    valid: DataSource = None  # Labeled pairs, or None for a random split.
    test: DataSource = None
    config_path: StrPath | None = None
    worker_count: int = 1
    on_gpu: bool = False

    def get_sources(self) -> dict[str, DataSource]:
        """Return each given input by its option name. A `Graph` is represented by its path."""
        edges = self.edges.path if isinstance(self.edges, Graph) else self.edges
        sources = {"edges": edges, "valid": self.valid, "test": self.test}
        sources |= {name: self.graph_options.get(name) for name in NODE_DATA_OPTIONS}
        return {name: source for name, source in sources.items() if source is not None}

    def list_input_locations(self) -> list[str]:
        """Return the absolute paths and the redacted URIs of the files that the request reads."""
        return list_existing_locations([*self.get_sources().values(), self.config_path])

    def compute_input_signature(self) -> str | None:
        """Return a hash of the inputs' metadata and the reading options, or None if an input has no metadata."""
        versions = {name: get_input_version(source) for name, source in self.get_sources().items()}
        if None in versions.values():
            return None
        options = {name: value for name, value in self.graph_options.items() if name not in NODE_DATA_OPTIONS}
        return hashlib.sha256(repr((versions, sorted(options.items()))).encode()).hexdigest()

    def check_settings(self, run: RunDirectory) -> None:
        """Raise `DlsmError` unless `run` was started with the settings of this request."""
        for name, stored_value in run.settings.items():
            if self.settings.get(name) != stored_value:
                raise make_setting_error(run, name, stored_value)

    def store_data(self, directory: Path) -> tuple[Graph, Split]:
        """Write the graph and its split into a run's `directory`. Raise `DlsmError` if it holds different ones."""
        graph = prepare(self.edges, directory / GRAPH_DIRECTORY, self.graph_options)
        edge_split = prepare_split(
            graph,
            directory / SPLIT_DIRECTORY,
            seed=self.settings["seed"],
            valid_fraction=self.settings["valid_fraction"],
            test_fraction=self.settings["test_fraction"],
            valid=self.valid,
            test=self.test,
            options=self.graph_options,
        )
        return graph, edge_split

    def plan_training(self, directory: Path, edge_split: Split) -> dict[str, Any]:
        """Return the manifest's `plan` and related keys. Any initial weights are written into `directory`."""
        return {
            "plan": resolve_plan(self.settings, edge_split.train, self.worker_count, self.on_gpu),
            "explicit_parts": [name for name in PARTS if name in self.get_sources()],
        }


def make_setting_error(run: RunDirectory, name: str, stored_value: object) -> DlsmError:
    """Return the error for a command whose setting `name` differs from the `stored_value` of `run`."""
    option = f"without `{name}`" if stored_value is None else f"with `{name}={stored_value!r}`"
    return DlsmError(
        f"{run.storage.name} was started {option}; use the same settings, choose another `out`, "
        "or replace the run with `overwrite=True`."
    )


def create_run(out: StrPath, request: RunRequest, final_location: StrPath | None = None) -> RunDirectory:
    """Prepare the graph and the split, and write an untrained run to the unused location `out`.

    `final_location` is where the run will be moved, if not `out`. For a URI, the caller must hold the lock.
    """
    storage = Storage(out)
    input_locations = request.list_input_locations()
    check_output(out, input_locations)
    signature = request.compute_input_signature()  # Before reading, so that a concurrent change is detected later.
    run_id = secrets.token_hex(16)
    with write_directory_atomically(get_cache_directory(run_id) if storage.is_remote else out) as directory:
        graph, edge_split = request.store_data(directory)
        plan_values = request.plan_training(directory, edge_split)
        plan = plan_values["plan"]
        if plan["sampler_backend"] == "pyg-lib":
            check_pyg_lib(request.on_gpu, plan["sampler"])
        manifest = {
            "id": run_id,
            "settings": request.settings,
            **plan_values,
            "summary": None,
            "location": redact_uri(Storage(final_location or out).location),
            "inputs": list(dict.fromkeys([*input_locations, *graph.input_paths])),
            "input_signature": signature,
        }
        write_manifest(directory / MANIFEST_FILE, "run", FORMAT_VERSION, manifest)
        if storage.is_remote:
            storage.upload_directory(directory, MANIFEST_FILE)
    return RunDirectory(out)


def check_run_matches(run: RunDirectory, request: RunRequest) -> None:
    """Raise `DlsmError` unless `run` has the settings and data of `request`. The caller must hold the run's lock.

    The inputs are read only if their metadata differs from the last time that they were checked.
    """
    request.check_settings(run)
    signature = request.compute_input_signature()
    if signature is not None and signature == run.manifest.get("input_signature"):
        return
    request.store_data(run.split.path.parent)
    if signature is not None:
        inputs = dict.fromkeys([*run.manifest.get("inputs", []), *request.list_input_locations()])
        run.update_manifest(input_signature=signature, inputs=list(inputs))
