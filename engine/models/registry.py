"""Model specifications, and the configurations that depend on them."""

import importlib
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from dlsm.engine.config.defaults import resolve_settings
from dlsm.engine.config.options import ModelOptions, RunSettings, get_options
from dlsm.engine.config.schema import TrainingConfig, build_config, list_option_names
from dlsm.engine.config.statistics import GraphStatistics
from dlsm.engine.errors import DlsmError
from dlsm.engine.graph.graph import Graph
from dlsm.engine.graph.split import SYMMETRY_THRESHOLD
from dlsm.engine.models.base import ModelSpec
from dlsm.engine.models.features import measure_feature_homophily


def get_model_spec(name: str) -> ModelSpec:
    """Return the specification of a model that `ModelName` lists."""
    return importlib.import_module(f"{__package__}.{name}").SPEC


def check_model_options(settings: RunSettings, explicit_names: Collection[str]) -> None:
    """Raise `DlsmError` if one of `explicit_names` has a non-default value that the selected model would ignore."""
    accepted_names = list_option_names(get_model_spec(settings["model"]).config_type)
    for name, option in get_options(ModelOptions).items():
        value = settings.get(name)
        if name in explicit_names and name not in accepted_names and value != option.default:
            raise DlsmError(
                f"`{name}={value!r}` does not apply to `model={settings['model']!r}`; remove it or its preset."
            )


def resolve_plan(settings: RunSettings, graph: Graph, worker_count: int = 1, on_gpu: bool = False) -> dict[str, Any]:
    """Return the flat resolved settings for training on `graph`."""
    statistics = GraphStatistics(
        node_count=graph.node_count,
        edge_count=len(graph.out_edges.indices),
        undirected=graph.undirected,
        is_bipartite=graph.is_bipartite,
        is_nearly_symmetric=graph.reciprocity >= SYMMETRY_THRESHOLD,
        leaf_edge_fraction=_measure_leaf_edge_fraction(graph),
        feature_count=graph.feature_count,
        feature_homophily=measure_feature_homophily(graph) if graph.feature_count else 0.5,
    )
    model_defaults = get_model_spec(settings["model"]).get_defaults(statistics)
    return resolve_settings(settings, statistics, model_defaults, worker_count, on_gpu)


def build_training_config(plan: Mapping[str, Any]) -> TrainingConfig:
    """Return the nested configuration of a flat plan."""
    return build_config(plan, get_model_spec(plan["model"]).config_type)


def _measure_leaf_edge_fraction(graph: Graph) -> float:
    """An edge that joins two leaves counts twice."""
    degrees = np.diff(graph.out_edges.indptr) + np.diff(graph.in_edges.indptr)
    entries_per_neighbor = 2 if graph.reciprocity >= SYMMETRY_THRESHOLD else 1
    return int(degrees[degrees <= entries_per_neighbor].sum()) / len(graph.out_edges.indices)
