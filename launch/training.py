"""A training command: create or resume the run, and train it in this process or on Ray."""

from contextlib import ExitStack
from dataclasses import replace
from typing import cast

from dlsm.engine.artifacts.run_directory import RunDirectory, is_finished_run
from dlsm.engine.config.merge import MergedOptions
from dlsm.engine.config.options import (
    DataSource,
    GraphOptions,
    ResourceOptions,
    RunOutputOptions,
    TrainCommandOptions,
    UpdateOptions,
)
from dlsm.engine.config.resources import ResourceConfig, resolve_resources
from dlsm.engine.config.validation import select_options
from dlsm.engine.models.pyg_layers import EncoderFactory, check_custom_encoder
from dlsm.engine.models.registry import check_model_options
from dlsm.engine.runtime.device import select_device
from dlsm.engine.storage.filesystem import Storage
from dlsm.engine.storage.paths import StrPath
from dlsm.engine.training.runtime import TrainingSummary
from dlsm.engine.workflows.create_run import RunRequest
from dlsm.engine.workflows.train import acquire_run
from dlsm.engine.workflows.update import build_update_request
from dlsm.launch.local import train_locally
from dlsm.launch.progress import check_tensorboard, open_progress_callback
from dlsm.launch.ray_launcher.cluster import connect_cluster
from dlsm.launch.ray_launcher.shared_storage import check_outside_job_directory


def run_training(
    edges: DataSource,
    out: StrPath,
    options: MergedOptions,
    command: TrainCommandOptions,
    custom_encoder: EncoderFactory | None,
) -> TrainingSummary:
    """Train the run at `out` to its end and return its summary. See `dlsm.train`."""
    check_model_options(options.settings, options.explicit_names)
    request = RunRequest(
        edges=edges,
        settings=options.settings,
        graph_options=options.graph_options,
        valid=command["valid"],
        test=command["test"],
        config_path=command["config"],
    )
    return _finish_run(out, request, options.resources, command, custom_encoder)


def run_update(
    parent: StrPath, edges: DataSource, out: StrPath, options: UpdateOptions, custom_encoder: EncoderFactory | None
) -> TrainingSummary:
    """Train the update of `parent` at `out` to its end and return its summary. See `dlsm.update`."""
    resources = resolve_resources(**select_options(ResourceOptions, options))
    request = build_update_request(parent, edges, out, select_options(GraphOptions, options), options["steps"])
    return _finish_run(out, request, resources, options, custom_encoder)


def _finish_run(
    out: StrPath,
    request: RunRequest,
    resources: ResourceConfig,
    command: RunOutputOptions,
    custom_encoder: EncoderFactory | None,
) -> TrainingSummary:
    check_outside_job_directory(Storage(out).location)
    if request.settings["encoder"] == "own":
        check_custom_encoder(custom_encoder, resources.use_ray)
    if command["tensorboard"]:
        check_tensorboard(out)

    with ExitStack() as stack:
        needs_cluster = resources.use_ray and (command["overwrite"] or not is_finished_run(out))
        cluster = stack.enter_context(connect_cluster(resources)) if needs_cluster else None
        if resources.use_ray:
            on_gpu = cluster is not None and cluster.on_gpu
        else:
            on_gpu = select_device(resources.device).type == "cuda"
        request = replace(request, worker_count=cluster.estimate_worker_count() if cluster else 1, on_gpu=on_gpu)
        run, token = stack.enter_context(acquire_run(out, request, command["overwrite"]))
        report_progress = stack.enter_context(open_progress_callback(run, command["progress"], command["tensorboard"]))
        if run.summary is not None:
            return cast(TrainingSummary, run.summary | {"resumed_from_step": run.summary["steps"]})
        if cluster is None:
            train_locally(run, token, resources, report_progress, custom_encoder)
        else:
            with cluster.start_nodes() as worker_request:
                from dlsm.launch.ray_launcher.driver import train_on_ray

                train_on_ray(run, token, cluster, worker_request, report_progress)
        return RunDirectory(run.storage.location).manifest["summary"]
