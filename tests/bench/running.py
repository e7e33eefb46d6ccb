"""Running a benchmark in the test's process."""

import argparse


def run_benchmark(module, options):
    """Return the results of the benchmark `module` for the command line `options`."""
    parser = argparse.ArgumentParser()
    module.add_arguments(parser)
    return module.run(parser.parse_args(options.split()))
