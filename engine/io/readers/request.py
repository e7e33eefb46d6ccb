"""What a caller asks of a graph reader, apart from the endpoint columns."""

from typing import NamedTuple

from dlsm.engine.config.options import AttributeChoice, DateOrder
from dlsm.engine.graph.schema import InputSchema


class EdgeRequest(NamedTuple):
    """The options of the same names. None leaves a choice to the input."""

    bipartite: bool | None = None
    weight: AttributeChoice = None
    time: AttributeChoice = None
    date_order: DateOrder | None = None
    base_schema: InputSchema | None = None  # That of the graph that the edges extend, whose columns are the default.
