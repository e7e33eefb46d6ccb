"""A small graph whose ids are easy to corrupt."""

import csv

import numpy as np

from tests.support.graphs import generate_edges

SPECIAL_NAMES = [
    *("nan", "NA", "007", "7", "1e3", "9007199254740993", "18446744073709551615"),
    *("Zoë", "-5", "@ann", 'a,"b"', "<script>alert(1)</script>"),
]
NAMES = [*SPECIAL_NAMES, *(f"n{index}" for index in range(80 - len(SPECIAL_NAMES)))]
EDGES = generate_edges(len(NAMES), 700)


def write_pairs(path, pairs):
    """Write `pairs` of indices into `NAMES` as a CSV file with a header, and return `path`."""
    with path.open("w", encoding="utf-8", newline="") as file:
        rows = ((NAMES[source], NAMES[target]) for source, target in pairs)
        csv.writer(file).writerows([("source", "target"), *rows])
    return path


def stack_column(table, name):
    """Return a column of an Arrow or pandas table as one array, with a row for each vector."""
    return np.stack(table[name].to_numpy())
