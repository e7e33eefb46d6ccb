"""The benchmark command.

A benchmark is a module with a docstring, `add_arguments(parser)`, and `run(arguments)`, which returns its results.
"""

import argparse
import importlib
import sys
from pathlib import Path

from bench.record import RESULTS_DIRECTORY, save_results

BENCHMARK_NAMES = (
    "communities",
    "decoder",
    "gpu",
    "memberships",
    "papers",
    "peers",
    "sampler",
    "scale",
    "scaling",
    "step",
    "sweep",
    "update",
    "vectors",
)


def main() -> None:
    """Run the benchmark that the first argument names, and save its results."""
    name_parser = argparse.ArgumentParser(
        prog="python -m bench", description="Add --help after a name for its options."
    )
    name_parser.add_argument("name", choices=BENCHMARK_NAMES)
    name = name_parser.parse_args(sys.argv[1:2]).name
    benchmark = importlib.import_module(f"bench.{name}")

    parser = argparse.ArgumentParser(prog=f"python -m bench {name}", description=benchmark.__doc__)
    parser.add_argument("--results", type=Path, default=RESULTS_DIRECTORY, help="directory for the JSON results")
    benchmark.add_arguments(parser)
    arguments = parser.parse_args(sys.argv[2:])
    print("Wrote", save_results(name, arguments, benchmark.run(arguments)), file=sys.stderr)


if __name__ == "__main__":
    main()
