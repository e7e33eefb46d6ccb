"""The layout and the manifest of a run.

run.json        settings, inputs, and the summary once training has finished
graph/, split/  the input graph and its held-out edges
log.jsonl       one record per line of training and validation
initial/        what an unfinished update has copied from its parent
checkpoints/    the latest checkpoint of an unfinished run
model/          the best weights and embedding table
embeddings/     that model's outputs for every node, encoded with every edge of the input
retriever/      what `recommend` needs besides the embeddings
replacement/    an unfinished run that `overwrite` will substitute for this one

A run in an object store has the same layout. Each machine caches the files that it memory-maps.
"""

import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, TypedDict

from filelock import FileLock

from dlsm.engine.config.options import RunSettings, get_options
from dlsm.engine.config.schema import TrainingConfig
from dlsm.engine.config.validation import validate_options
from dlsm.engine.errors import DlsmError
from dlsm.engine.graph.graph import Graph
from dlsm.engine.graph.split import Split
from dlsm.engine.storage.atomic import write_file_atomically
from dlsm.engine.storage.filesystem import Storage
from dlsm.engine.storage.manifest import make_corrupt_file_error
from dlsm.engine.storage.outputs import check_output
from dlsm.engine.storage.paths import StrPath, get_cache_directory, is_uri

FORMAT_VERSION = 1
MANIFEST_FILE = "run.json"
LOG_FILE = "log.jsonl"
REPORT_FILE = "report.html"
GRAPH_DIRECTORY = "graph"
SPLIT_DIRECTORY = "split"
INITIAL_DIRECTORY = "initial"
CHECKPOINT_DIRECTORY = "checkpoints"
MODEL_DIRECTORY = "model"
EMBEDDINGS_DIRECTORY = "embeddings"
RETRIEVER_DIRECTORY = "retriever"
TENSORBOARD_DIRECTORY = "tensorboard"
REPLACEMENT_DIRECTORY = "replacement"
# Everything that training writes, with the manifest last. Users may keep other files in the directory.
RUN_ENTRIES = (
    GRAPH_DIRECTORY,
    SPLIT_DIRECTORY,
    LOG_FILE,
    INITIAL_DIRECTORY,
    CHECKPOINT_DIRECTORY,
    MODEL_DIRECTORY,
    EMBEDDINGS_DIRECTORY,
    RETRIEVER_DIRECTORY,
    TENSORBOARD_DIRECTORY,
    MANIFEST_FILE,
)


class ParentRun(TypedDict):
    """The run that an update started from."""

    id: str
    location: str  # An absolute path, or a URI without credentials.


class RunDirectory:
    """A finished or unfinished run. Opening it reads only the manifest.

    Attributes:
        path: The local directory: the run itself, or this machine's cache of a remote run.
        settings: The settings as the user gave them.
        plan: The resolved settings. They are stored so that a change of the defaults does not change the run.
        summary: The result of training, or None while the run is unfinished.
        parent: The run that this one updates, or None.

    Raises:
        DlsmError: The manifest is missing or corrupt, or a newer version of dlsm wrote it.
    """

    def __init__(self, location: StrPath) -> None:
        self.storage = Storage(location)
        self.manifest = self.storage.read_manifest(MANIFEST_FILE, "run", FORMAT_VERSION)
        manifest_name = self.storage.get_display_name(MANIFEST_FILE)
        if missing_keys := {"id", "settings", "plan", "summary"} - self.manifest.keys():
            raise make_corrupt_file_error(manifest_name, f"it has no key {min(missing_keys)!r}")
        if unknown_names := self.manifest["settings"].keys() - get_options(RunSettings).keys():
            raise DlsmError(f"{manifest_name} has the unknown setting {min(unknown_names)!r}; upgrade dlsm.")
        self.path = get_cache_directory(self.manifest["id"]) if self.storage.is_remote else Path(self.storage.location)
        self.settings = validate_options(RunSettings, self.manifest["settings"])
        self.plan: dict[str, Any] = self.manifest["plan"]
        self.summary: dict[str, Any] | None = self.manifest["summary"]
        self.parent: ParentRun | None = self.manifest.get("parent")

    @cached_property
    def config(self) -> TrainingConfig:
        """The nested form of `plan`."""
        from dlsm.engine.models.registry import build_training_config  # Imports torch.

        return build_training_config(self.plan)

    @cached_property
    def graph(self) -> Graph:
        """The input graph, with its held-out edges."""
        return Graph(self.fetch_directory(GRAPH_DIRECTORY))

    @cached_property
    def split(self) -> Split:
        """The training graph and the held-out pairs."""
        return Split(self.fetch_directory(SPLIT_DIRECTORY), self.graph)

    @cached_property
    def log_path(self) -> Path:
        """The local path of the training log, which does not exist before training starts."""
        path = self.path / LOG_FILE
        if self.storage.is_remote and self.storage.has_file(LOG_FILE):
            with write_file_atomically(path) as temporary:
                self.storage.download_file(LOG_FILE, temporary)
        return path

    def fetch_file(self, name: str) -> Path:
        """Return the local path of an immutable file of the run. One process per machine downloads a remote one."""
        path = self.path / name
        if self.storage.is_remote and not path.exists():
            with FileLock(self.path / f".{path.name}.lock"):
                if not path.exists():
                    with write_file_atomically(path) as temporary:
                        self.storage.download_file(name, temporary)
        return path

    def fetch_directory(self, name: str) -> Path:
        """Return the local path of an immutable directory of the run."""
        if self.storage.is_remote:
            for file_name in self.storage.list_tree(name):
                self.fetch_file(f"{name}/{file_name}")
        return self.path / name

    def upload_log(self) -> None:
        """Copy the local training log of a remote run to its store."""
        if self.storage.is_remote:
            self.storage.upload_file(self.log_path, LOG_FILE)

    def update_manifest(self, **values: Any) -> None:
        """Set top-level keys of the stored manifest. The caller must hold the run's lock."""
        self.storage.write_manifest(MANIFEST_FILE, "run", FORMAT_VERSION, self.manifest | values)
        self.manifest |= values

    def write_summary(self, summary: Mapping[str, Any]) -> None:
        """Mark the run as finished. All of its other files must be complete."""
        self.upload_log()
        self.update_manifest(summary=dict(summary))
        self.summary = self.manifest["summary"]

    def check_output(self, out: StrPath) -> None:
        """Raise `DlsmError` if writing `out` would modify the run or one of its inputs."""
        check_output(out, self._list_input_locations(), "an input of the run")
        entries = (*RUN_ENTRIES, REPLACEMENT_DIRECTORY)
        check_output(out, map(self.storage.get_location, entries), "part of the run")

    def _list_input_locations(self) -> list[str]:
        """Return where the inputs were, and where they are if they were moved along with the run."""
        locations = list(self.manifest.get("inputs", []))
        origin = self.manifest.get("location")
        if origin and not is_uri(origin) and not self.storage.is_remote:
            paths = [os.path.relpath(location, origin) for location in locations if not is_uri(location)]
            locations += [os.path.normpath(self.path / path) for path in paths]
        return locations


def is_finished_run(location: StrPath) -> bool:
    """Return whether `location` holds a run that has finished training."""
    return Storage(location).has_file(MANIFEST_FILE) and RunDirectory(location).summary is not None


def open_finished_run(location: StrPath) -> RunDirectory:
    """Open a run, and raise `DlsmError` if it has not finished training."""
    run = RunDirectory(location)
    if run.summary is None:
        raise DlsmError(f"{run.storage.name} has not finished training; repeat the training command to resume it.")
    return run
