"""The records that describe a graph's input. This module imports no reader."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from dlsm.engine.config.options import DateOrder


class EdgeBatch(NamedTuple):
    """Edges as a reader yields them. Ids are text or integers, and none is null."""

    sources: pa.Array  # [edge_count]
    targets: pa.Array  # [edge_count]
    times: np.ndarray | None = None  # float64 [edge_count]: Unix seconds
    weights: np.ndarray | None = None  # float32 [edge_count]; a row of weight 0 names its nodes, but is not an edge


@dataclass(frozen=True)
class EdgeColumns:
    """The columns of an edge table that held the endpoints: header names, or else zero-based positions."""

    source: str | int
    target: str | int
    column_count: int


@dataclass(frozen=True)
class AttributeColumn:
    """The column or attribute that held the weights or the times."""

    name: str | None  # None if the table had no header.
    position: int  # Zero-based.


@dataclass(frozen=True)
class AttributeSchema:
    """Where the weights and times of an input came from."""

    weight: AttributeColumn | None = None
    time: AttributeColumn | None = None
    date_order: DateOrder | None = None  # None if no date depended on it.
    ignores_weights: bool = False  # Whether the user disabled weights, so that repeated rows do not count either.
    has_time_counter: bool = False  # Whether the times are numbers without a unit, which are stored as they are.


@dataclass(frozen=True)
class InputSchema:
    """How a graph's input was read, so that later files are read alike. It is not part of the fingerprint."""

    columns: EdgeColumns | None = None
    encoding: str | None = None
    feature_names: list[str] | None = None  # The columns of the feature table, if it had a header.
    paths: list[str] = field(default_factory=list)  # Absolute paths, and URIs without credentials.
    attributes: AttributeSchema | None = None  # None in a graph of release 0.1.0, which read no weights or times.

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Self:
        """Invert `dataclasses.asdict`. Raise `KeyError` or `TypeError` for other content."""
        attributes = None
        if stored := content.get("attributes"):
            attribute_columns = {role: AttributeColumn(**stored[role]) for role in ("weight", "time") if stored[role]}
            attributes = AttributeSchema(**stored | attribute_columns)
        columns = EdgeColumns(**content["columns"]) if content.get("columns") else None
        return cls(columns, content.get("encoding"), content.get("feature_names"), content.get("paths", []), attributes)
