"""The public Python functions. Each command is one call of a function here or of a `TrainedRun` method.

Heavy modules are imported inside the functions, so that `import dlsm` and `--help` stay fast.
"""

from contextlib import ExitStack
from typing import TYPE_CHECKING, Unpack

from dlsm.engine.config.options import (
    DataSource,
    DeviceName,
    EncoderName,
    GenerateOptions,
    GraphOptions,
    GraphSizeOptions,
    TrainCommandOptions,
    TrainOptions,
    UpdateOptions,
    get_options,
)
from dlsm.engine.storage.paths import StrPath
from dlsm.launch.trained_run import TrainedRun

if TYPE_CHECKING:
    from dlsm.engine.graph.graph import Graph
    from dlsm.engine.io.generate import Generated
    from dlsm.engine.models.pyg_layers import EncoderFactory
    from dlsm.engine.training.runtime import TrainingSummary


def generate(out: StrPath, nodes: int, edges: int, **options: Unpack[GenerateOptions]) -> "Generated":
    """Write a random directed graph with planted communities to the .tsv, .csv or .parquet file `out`.

    Raises:
        DlsmError: An option is invalid, or an output file exists with other contents.
    """
    from dlsm.engine.config.validation import validate_options
    from dlsm.engine.io.generate import generate
    from dlsm.engine.storage.outputs import stage_output

    size = validate_options(GraphSizeOptions, {"nodes": nodes, "edges": edges})
    options = validate_options(GenerateOptions, options)
    with ExitStack() as stack:
        path = stack.enter_context(stage_output(out, overwrite=False))
        if (labels := options["labels"]) is not None:
            options["labels"] = stack.enter_context(stage_output(labels, inputs=[out], overwrite=False))
        return generate(path, size["nodes"], size["edges"], **options)


def prepare(edges: DataSource, out: StrPath, **options: Unpack[GraphOptions]) -> "Graph":
    """Store the graph in `edges` in the directory `out`, for use by several runs.

    Raises:
        DlsmError: An option or an input is invalid, or `out` holds anything but the same graph.
    """
    from dlsm.engine.config.validation import validate_options
    from dlsm.engine.workflows.prepare import prepare_graph_at

    return prepare_graph_at(edges, out, validate_options(GraphOptions, options))


def train(
    edges: DataSource,
    out: StrPath,
    *,
    encoder: "EncoderName | EncoderFactory | None" = None,
    **options: Unpack[TrainOptions],
) -> TrainedRun:
    """Train a model on `edges` into the directory `out`, or resume the run there.

    Args:
        edges: A path, a URL, a prepared graph, "demo", or a table, matrix or graph in memory.
        out: A local directory, or an s3:// or gs:// URI.
        encoder: The name of a graph layer, or a function from an input and an output width to a
            `module(x, edge_index)`.
        options: The flags of `dlsm train --help`, with underscores for hyphens.

    Raises:
        DlsmError: An option or an input is invalid, `out` holds something else, or training fails.
    """
    from dlsm.engine.config.merge import merge_options
    from dlsm.engine.config.validation import check_option_names, validate_options

    check_option_names(options, get_options(TrainOptions))
    overrides: dict[str, object] = dict(options)
    command_values = {name: overrides.pop(name) for name in get_options(TrainCommandOptions) if name in overrides}
    command = validate_options(TrainCommandOptions, command_values)
    custom_encoder = encoder if callable(encoder) else None
    if encoder is not None:
        overrides["encoder"] = encoder if custom_encoder is None else "own"
    merged = merge_options(command["preset"], command["config"], overrides)

    from dlsm.launch.training import run_training

    summary = run_training(edges, out, merged, command, custom_encoder)
    return _open_result(out, summary, merged.resources.device, custom_encoder)


def update(
    run: StrPath | TrainedRun,
    edges: DataSource,
    out: StrPath,
    *,
    encoder: "EncoderFactory | None" = None,
    **options: Unpack[UpdateOptions],
) -> TrainedRun:
    """Add `edges` to the graph of a finished `run` and fine-tune its model into `out`, or resume the update there.

    `run` is only read. The new run has its settings, and does not need it afterwards.

    Args:
        edges: The new edges, in any form that `train` accepts. Columns are matched by name.
        encoder: The custom encoder that `run` was trained with, if it is not an open run that has it.
        options: The flags of `dlsm update --help`, with underscores for hyphens.

    Raises:
        DlsmError: An option or an input is invalid, `run` is unfinished, `out` is inside `run` or holds something
            else, or training fails.
    """
    from dlsm.engine.config.validation import validate_options

    options = validate_options(UpdateOptions, options)
    if isinstance(run, TrainedRun):
        encoder = encoder or run.custom_encoder
        run = run.location

    from dlsm.launch.training import run_update

    return _open_result(out, run_update(run, edges, out, options, encoder), options["device"], encoder)


def load(run: StrPath, device: DeviceName = "auto", encoder: "EncoderFactory | None" = None) -> TrainedRun:
    """Open a finished run. One that was trained with a custom `encoder` needs it again to evaluate and to embed.

    Raises:
        DlsmError: `run` is not a finished run, or `device` is invalid.
    """
    return TrainedRun(run, device, encoder)


def _open_result(
    out: StrPath, summary: "TrainingSummary", device: DeviceName, encoder: "EncoderFactory | None"
) -> TrainedRun:
    """Open the run that was just trained on `device`, which this machine lacks if it was a cluster's GPU."""
    run = TrainedRun(out, "cpu" if device == "cpu" else "auto", encoder)
    run.summary = summary
    return run
