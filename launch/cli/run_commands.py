"""The commands on a finished run. Each handler takes the `TrainedRun`, and the given arguments as keywords."""

from collections.abc import Callable
from functools import partial
from typing import Any

from dlsm.engine.config.options import (
    CommunityOptions,
    DeviceName,
    ExportOptions,
    ListOptions,
    LoadOptions,
    NewNodeOptions,
    RecommendOptions,
    ScoreOptions,
    Side,
    SideOptions,
    SimilarOptions,
    TableOutputOptions,
    VectorOptions,
)
from dlsm.engine.storage.paths import redact_uri
from dlsm.launch.cli.parser import CommandParser, CommandRegistry, CommandResult
from dlsm.launch.trained_run import TrainedRun

TABLE_HELP = "a .tsv, .csv or .parquet file"
EXPORT_HELP = "a .parquet, .npz, .safetensors, .tsv, .csv or .txt (word2vec) file"


def add_run_commands(commands: CommandRegistry) -> None:
    """Add the commands on a finished run."""
    _add_link_commands(commands)
    _add_embedding_commands(commands)
    _add_analysis_commands(commands)


def _add_run_command(
    commands: CommandRegistry, name: str, description: str, handler: Callable[..., CommandResult]
) -> CommandParser:
    def run_command(run: str, device: DeviceName = "auto", **arguments: Any) -> CommandResult:
        return handler(TrainedRun(run, device), **arguments)

    parser = commands.add_command(name, description, run_command)
    parser.add_argument("run", metavar="RUN", help="the directory or URI of a finished run")
    return parser


def _add_link_commands(commands: CommandRegistry) -> None:
    parser = _add_run_command(commands, "evaluate", "measure link prediction on held-out pairs", TrainedRun.evaluate)
    parser.add_argument("--pairs", metavar="F", help="pairs to use instead of the test pairs; labels are optional")
    parser.add_options(ListOptions)
    parser.add_options(LoadOptions)

    parser = _add_run_command(commands, "score", "print the scores of pairs", TrainedRun.stream_scores)
    parser.add_argument("pairs", metavar="PAIRS", help="a file of sources and targets")
    parser.add_options(ScoreOptions)
    parser.add_options(LoadOptions)

    handler = partial(_run_list_command, TrainedRun.stream_recommendations, TrainedRun.write_recommendations)
    parser = _add_run_command(commands, "recommend", "print the likeliest new edges of nodes", handler)
    _add_list_arguments(parser, RecommendOptions)

    handler = partial(_run_list_command, TrainedRun.stream_similar, TrainedRun.write_similar)
    parser = _add_run_command(commands, "similar", "print the nodes that are most similar to nodes", handler)
    _add_list_arguments(parser, SimilarOptions)


def _add_list_arguments(parser: CommandParser, options: type) -> None:
    selection = parser.add_mutually_exclusive_group()
    selection.add_argument("--node", dest="nodes", action="extend", nargs="+", metavar="ID", help="default: all nodes")
    selection.add_argument("--nodes", dest="nodes_file", metavar="F", help="a file of ids, one per line")
    parser.add_options(options)
    parser.add_argument("--out", metavar="FILE", help=f"{TABLE_HELP} to write instead of standard output")
    parser.add_options(TableOutputOptions)
    parser.add_options(LoadOptions)


def _add_embedding_commands(commands: CommandRegistry) -> None:
    parser = _add_run_command(commands, "export", "write every node's embedding", _run_export)
    parser.add_argument("out", metavar="FILE", help=EXPORT_HELP)
    parser.add_options(ExportOptions)

    parser = _add_run_command(commands, "embed", "write embeddings of new nodes, without training", _run_embed)
    parser.add_argument("edges", metavar="NEW_EDGES", help="edges of the new nodes, in any format that train reads")
    parser.add_argument("--out", required=True, metavar="FILE", help=EXPORT_HELP)
    parser.add_options(VectorOptions)
    parser.add_options(NewNodeOptions, "reading the new nodes")


def _add_analysis_commands(commands: CommandRegistry) -> None:
    parser = _add_run_command(commands, "communities", "cluster the nodes and score the clusters", _run_communities)
    parser.add_argument("--out", metavar="FILE", help=f"{TABLE_HELP} for each node's communities")
    parser.add_options(CommunityOptions)

    parser = _add_run_command(commands, "influence", "print which neighbors influence a node", _run_influence)
    parser.add_argument("--node", required=True, metavar="ID", help="the influenced node")
    parser.add_options(SideOptions)

    parser = _add_run_command(commands, "report", "write an HTML page of curves, metrics and maps", _run_report)
    parser.add_argument("--out", metavar="FILE", help="default: RUN/report.html")
    parser.add_options(LoadOptions)


def _run_list_command(
    stream_rows: Callable[..., CommandResult],
    write_rows: Callable[..., int],
    run: TrainedRun,
    out: str | None = None,
    nodes_file: str | None = None,
    allow_formulas: bool = False,
    **query: Any,
) -> CommandResult:
    from dlsm.engine.storage.outputs import check_output

    if nodes_file is not None:
        if out is not None:
            check_output(out, [nodes_file])
        query["nodes"] = run.read_node_ids(nodes_file, query.get("encoding"))
    if out is None:
        return stream_rows(run, **query)
    return {"written": write_rows(run, out, allow_formulas=allow_formulas, **query), "out": redact_uri(out)}


def _run_export(run: TrainedRun, out: str, **options: Any) -> CommandResult:
    return run.export(out, **options)


def _run_embed(run: TrainedRun, edges: str, out: str, **options: Any) -> CommandResult:
    return {"nodes": len(run.embed(edges, out, **options)), "out": redact_uri(out)}


def _run_communities(run: TrainedRun, **options: Any) -> CommandResult:
    return run.communities(**options).summary


def _run_influence(run: TrainedRun, node: str, side: Side | None = None) -> CommandResult:
    return run.influence(node, side).to_batches()


def _run_report(run: TrainedRun, out: str | None = None) -> CommandResult:
    return {"report": str(run.report(out))}
