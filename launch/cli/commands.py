"""The list of commands, and those that create graphs and runs."""

from typing import Any

from dlsm.engine.config.options import (
    GenerateOptions,
    GraphOptions,
    GraphSizeOptions,
    ResourceOptions,
    RunSettings,
    TrainCommandOptions,
    UpdateOptions,
)
from dlsm.launch import api
from dlsm.launch.cli.parser import CommandParser, CommandRegistry, CommandResult
from dlsm.launch.cli.run_commands import TABLE_HELP, add_run_commands

DESCRIPTION = "Train and use deep latent space models of large directed graphs."
EPILOG = "Try: dlsm train demo --out run, then dlsm report run. Add --help after a command for its options."
EDGES_HELP = "an edge file, a directory of parts, a URL, a prepared graph, or demo"


def build_parser() -> CommandParser:
    """Return the top-level parser. Its `actions` are the flags of all commands."""
    parser = CommandParser(prog="dlsm", description=DESCRIPTION, epilog=EPILOG)
    commands = CommandRegistry(parser)
    _add_commands(commands)
    parser.actions |= commands.collect_actions()
    return parser


def _add_commands(commands: CommandRegistry) -> None:
    parser = commands.add_command("prepare", "store a graph for use by several runs", _run_prepare)
    parser.add_argument("edges", metavar="EDGES", help=EDGES_HELP)
    parser.add_argument("--out", required=True, metavar="GRAPH", help="directory for the graph")
    parser.add_options(GraphOptions, "reading the graph")

    parser = commands.add_command("train", "train a model, or resume its run", _run_train)
    parser.add_argument("edges", metavar="EDGES", help=EDGES_HELP)
    parser.add_argument("--out", required=True, metavar="RUN", help="directory for the run")
    parser.add_options(TrainCommandOptions)
    parser.add_options(GraphOptions, "reading the graph")
    parser.add_options(RunSettings, "settings (those without a default depend on the graph)")
    parser.add_options(ResourceOptions, "resources (these may change when a run resumes)")

    parser = commands.add_command("update", "add edges to a run and fine-tune it, as a new run", _run_update)
    parser.add_argument("run", metavar="RUN", help="a finished run, which is only read")
    parser.add_argument("edges", metavar="NEW_EDGES", help="the edges to add, with the columns of the run's input")
    parser.add_argument("--out", required=True, metavar="NEW_RUN", help="directory for the new run")
    parser.add_options(UpdateOptions)

    add_run_commands(commands)

    parser = commands.add_command("generate", "write a random directed graph with planted communities", _run_generate)
    parser.add_options(GraphSizeOptions)
    parser.add_argument("--out", required=True, metavar="EDGES", help=TABLE_HELP)
    parser.add_options(GenerateOptions)


def _run_prepare(**arguments: Any) -> CommandResult:
    return api.prepare(**arguments).counts


def _run_train(**arguments: Any) -> CommandResult:
    return api.train(**arguments).summary


def _run_update(**arguments: Any) -> CommandResult:
    return api.update(**arguments).summary


def _run_generate(**arguments: Any) -> CommandResult:
    graph = api.generate(**arguments)
    return {"nodes": graph.nodes, "edges": graph.edges, "communities": int(graph.memberships.max()) + 1}
