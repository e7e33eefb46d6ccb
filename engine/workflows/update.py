"""The request of `dlsm update`: a run whose data, settings and initial weights come from a finished parent."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, override

from dlsm.engine.artifacts.initial_store import save_initial_retriever, save_initial_state
from dlsm.engine.artifacts.run_directory import (
    GRAPH_DIRECTORY,
    MANIFEST_FILE,
    SPLIT_DIRECTORY,
    ParentRun,
    RunDirectory,
    open_finished_run,
)
from dlsm.engine.config.options import DataSource, GraphOptions
from dlsm.engine.config.update_plan import resolve_update_plan
from dlsm.engine.errors import DlsmError
from dlsm.engine.graph.changes import find_changes
from dlsm.engine.graph.graph import Graph, is_graph
from dlsm.engine.graph.split import PARTS, Split
from dlsm.engine.graph.updated_split import update_split
from dlsm.engine.io.merge import merge_graph
from dlsm.engine.models.registry import resolve_plan
from dlsm.engine.storage.atomic import PARTIAL_PREFIX
from dlsm.engine.storage.filesystem import Storage
from dlsm.engine.storage.outputs import check_output
from dlsm.engine.storage.paths import StrPath, redact_uri
from dlsm.engine.workflows.create_run import RunRequest, make_setting_error

logger = logging.getLogger("dlsm")

MAX_RANKER_CHANGE = 0.1  # The ranker's networks are fitted again when the changed fractions since add up to this.


@dataclass(frozen=True, kw_only=True)
class UpdateRequest(RunRequest):
    """`edges` and `graph_options` are what is added to the parent's graph, and `settings` are the parent's."""

    parent_location: str  # With any credentials.
    parent_id: str
    step_count: int | None  # None resolves it from the size of the change.

    @cached_property
    def parent(self) -> RunDirectory:
        """The parent run. Resuming with unchanged input files does not open it."""
        return open_finished_run(self.parent_location)

    @override
    def check_settings(self, run: RunDirectory) -> None:
        if run.parent is None or run.parent["id"] != self.parent_id:
            raise DlsmError(
                f"{run.storage.name} is not an update of {redact_uri(self.parent_location)}; choose another `out`, "
                "or replace the run with `overwrite=True`."
            )
        if run.manifest["requested_steps"] != self.step_count:
            raise make_setting_error(run, "steps", run.manifest["requested_steps"])

    @override
    def store_data(self, directory: Path) -> tuple[Graph, Split]:
        graph = self._merge_graph(directory / GRAPH_DIRECTORY)
        settings: Mapping[str, Any] = self.settings
        fractions = {name: settings[f"{name}_fraction"] for name in PARTS if name not in self._explicit_parts}
        return graph, update_split(self.parent.split, graph, directory / SPLIT_DIRECTORY, self._seed, fractions)

    @override
    def plan_training(self, directory: Path, edge_split: Split) -> dict[str, Any]:
        parent = self.parent
        changes = find_changes(parent.split.train, edge_split.train)
        save_initial_state(directory, parent, edge_split.train, changes.sources)
        ranker_change = parent.manifest.get("ranker_change", 0.0) + changes.fraction
        if ranker_change < MAX_RANKER_CHANGE:
            save_initial_retriever(directory, parent)
        else:
            ranker_change = 0.0
        base_plan = parent.manifest.get("base_plan", parent.plan)
        fresh_plan = resolve_plan(self.settings, edge_split.train, self.worker_count, self.on_gpu)
        plan = resolve_update_plan(base_plan, fresh_plan, changes.fraction, self.step_count) | {"seed": self._seed}
        logger.info(
            "%.1f%% of the training graph has changed; training %d steps.", 100 * changes.fraction, plan["steps"]
        )
        return {
            "plan": plan,
            "base_plan": base_plan,
            "explicit_parts": self._explicit_parts,
            "parent": ParentRun(id=self.parent_id, location=redact_uri(self.parent_location)),
            "ranker_change": ranker_change,
            "requested_steps": self.step_count,
        }

    def _merge_graph(self, out: Path) -> Graph:
        """Store the merged graph at `out`, or verify that the graph that is already there is the same."""
        if not is_graph(out):
            return merge_graph(self.parent.graph, self.edges, out, self.graph_options)
        with TemporaryDirectory(prefix=PARTIAL_PREFIX, dir=out.parent) as directory:
            merged = merge_graph(self.parent.graph, self.edges, directory, self.graph_options)
        if merged.fingerprint != (graph := Graph(out)).fingerprint:
            raise DlsmError(
                f"{out.parent} is an update with other data; choose another `out`, or replace it with `overwrite=True`."
            )
        return graph

    @property
    def _explicit_parts(self) -> list[str]:
        return self.parent.manifest.get("explicit_parts", [])

    @property
    def _seed(self) -> int:
        """Consecutive updates must not sample the same batches."""
        return (self.parent.plan["seed"] + 1) % 2**63


def build_update_request(
    parent: StrPath, edges: DataSource, out: StrPath, options: GraphOptions, step_count: int | None
) -> UpdateRequest:
    """Return the request to update the run at `parent` into `out`. If `out` has started, `parent` may be gone.

    Raises:
        DlsmError: `parent` is not a finished run, or `out` is `parent` or is inside it.
    """
    storage = Storage(parent)
    check_output(out, [parent], "the run to update")
    started_run = None
    if not storage.has_file(MANIFEST_FILE) and Storage(out).has_file(MANIFEST_FILE):
        started_run = RunDirectory(out)
    if started_run and started_run.parent and started_run.parent["location"] == redact_uri(storage.location):
        settings = started_run.settings
        parent_id = started_run.parent["id"]
    else:
        parent_run = open_finished_run(parent)
        settings = parent_run.settings
        parent_id = parent_run.manifest["id"]
    return UpdateRequest(
        edges=edges,
        settings=settings,
        graph_options=options,
        parent_location=storage.location,
        parent_id=parent_id,
        step_count=step_count,
    )
