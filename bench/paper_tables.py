"""The papers' tables and sweeps: the runs of each one, and the published figures."""

from typing import Any, NamedTuple


class Dataset(NamedTuple):
    """How to read one of the papers' graphs."""

    directory: str
    undirected: bool = False
    has_features: bool = False
    min_class_size: int = 0  # Communities are scored against classes of at least this size.


DATASETS = {
    "emails": Dataset("emails", min_class_size=30),
    "polblogs": Dataset("polblogs"),
    "cora": Dataset("cora", has_features=True),
    "cora-bare": Dataset("cora"),
    "wikivote": Dataset("wikivote"),
    "google": Dataset("google"),
    "nips12": Dataset("nips12", undirected=True),
    "cora-undirected": Dataset("cora", undirected=True, has_features=True),
    "cora-undirected-bare": Dataset("cora", undirected=True),
    "citeseer": Dataset("citeseer", undirected=True, has_features=True),
    "pubmed": Dataset("pubmed", undirected=True, has_features=True),
}
ABLATIONS = ("positions-only", "no-factors", "shared-factor", "no-memberships", "no-hierarchy")
# The keywords of `dlsm.train`. LGVG-X trains without labels, which would give it information that other models lack.
MODELS: dict[str, dict[str, Any]] = {
    **{model: {"model": model} for model in ("dlsm", "lgvg", "vgae", "gravity")},
    "lgvg-x": {"model": "lgvg", "side_information": True, "label_weight": 0},
    **{preset: {"preset": preset} for preset in ("epm", *ABLATIONS)},
}


class Experiment(NamedTuple):
    """One entry of a table, measured on several splits."""

    graph: str
    model: str
    preset: str = "default"  # Or "paper".
    swept_settings: tuple[tuple[str, Any], ...] = ()
    published: tuple[float, ...] = ()  # Percentages, for the table's first metrics.

    @property
    def settings(self) -> dict[str, Any]:
        """The keywords of `dlsm.train`."""
        preset = {"preset": "paper"} if self.preset == "paper" else {}
        return MODELS[self.model] | preset | dict(self.swept_settings)

    @property
    def is_headline(self) -> bool:
        """Whether it is a paper's own model, with default settings, on that paper's kind of graph."""
        if self.preset == "paper" or self.swept_settings:
            return False
        return self.model == "dlsm" or (self.model in ("lgvg", "lgvg-x") and DATASETS[self.graph].undirected)


class Table(NamedTuple):
    """A table or a sweep of one of the papers."""

    title: str
    metrics: tuple[str, ...]
    experiments: list[Experiment]


def _build_grid(graphs: tuple[str, ...], published: dict[str, str]) -> list[Experiment]:
    """Return an experiment per graph, model and preset. `published` has a word per graph: percentages, or a dash."""
    experiments = []
    for graph_index, graph in enumerate(graphs):
        for model, row in published.items():
            figures = tuple(float(figure) for figure in row.split()[graph_index].split("/") if figure != "-")
            presets = ("default",) if "preset" in MODELS[model] else ("default", "paper")
            experiments += [Experiment(graph, model, preset, published=figures) for preset in presets]
    return experiments


LINK_METRICS = ("auc", "ap", "direction")
COMMUNITY_METRICS = ("macro_f1", "micro_f1", "nmi")
DIRECTED_GRAPHS = ("emails", "polblogs", "cora", "wikivote", "google")
LABELED_GRAPHS = ("emails", "polblogs", "cora")
DLSM_TABLE_1 = {
    "dlsm": "95.2/94.1 94.8/93.7 91.6/92.5 97.0/97.0 98.8/98.8 -",
    "lgvg": "93.2/92.4 91.4/90.2 85.3/88.2 94.0/94.5 95.7/95.9 -",
    "gravity": "91.5/90.3 93.6/92.4 91.9/92.5 96.2/94.7 97.8/98.2 -",
    "vgae": "86.9/85.9 84.8/83.0 72.9/77.3 78.6/77.8 78.3/80.0 -",
}
DLSM_TABLE_2 = {
    "dlsm": "72.0/77.0 92.5/92.6 24.6/25.7",
    "lgvg": "67.0/63.8 72.8/73.9 20.0/23.9",
    "gravity": "62.8/67.7 92.0/92.5 22.7/24.0",
    "vgae": "31.5/42.5 34.9/52.3 23.2/24.8",
}
DLSM_TABLE_3 = {
    "dlsm": DLSM_TABLE_1["dlsm"],
    "positions-only": "94.3/93.2 90.6/90.2 86.5/88.9 93.1/92.9 95.1/95.3",
    "no-factors": "93.0/91.5 90.1/87.5 82.3/86.0 87.2/85.1 94.9/95.0",
    "shared-factor": "94.9/93.9 91.0/88.1 85.2/87.9 93.6/93.6 98.6/98.5",
    "no-memberships": "94.8/93.7 93.6/91.9 88.2/90.9 96.5/96.4 98.4/98.2",
    "no-hierarchy": "95.2/94.0 93.9/92.5 86.8/86.9 95.6/95.8 98.0/97.3",
}
DLSM_TABLE_6 = {
    "dlsm": "90.5/92.7 93.1/93.5 96.9/96.7",
    "lgvg": "90.1/92.6 93.6/95.0 94.6/95.6",
    "gravity": "89.5/90.7 89.2/90.4 93.4/94.1",
    "vgae": "87.9/91.1 92.6/93.3 94.2/93.9",
}
DLSM_TABLE_8 = {
    "dlsm": DLSM_TABLE_2["dlsm"],
    "positions-only": "64.8/67.8 89.6/90.7 19.0/18.9",
    "no-factors": "66.5/70.4 90.9/91.0 22.5/23.4",
    "shared-factor": "69.6/74.1 92.4/92.3 22.7/24.0",
    "no-memberships": "65.3/68.5 91.1/91.3 20.9/21.6",
    "no-hierarchy": "70.0/72.4 90.6/90.1 23.5/24.6",
}
LGVG_TABLE_1 = {
    "lgvg": "92.6 92.5 91.3 95.5",
    "lgvg-x": "92.6 95.0 96.2 95.6",
    "epm": "90.9 86.7 82.6 86.0",
    "vgae": "91.1 92.6 92.0 94.7",
    "dlsm": "- - - -",
}
DEPTH_SWEEP = [
    Experiment(graph, model, swept_settings=(("ladder", (32,) * (layer_count - 1) + (width,)),))
    for graph, model, width in (("polblogs", "dlsm", 64), ("polblogs", "no-hierarchy", 64), ("nips12", "lgvg", 128))
    for layer_count in range(1, 6)
]
STICK_SWEEP = [
    Experiment("polblogs", "dlsm", swept_settings=(("stick", v),)) for v in (0.1, 0.3, 0.5, 0.7, 0.8, 0.9, 0.99)
]
TEST_FRACTION_SWEEP = [
    Experiment(graph, model, swept_settings=(("test_fraction", fraction),))
    for graph, ladder_model in (("cora-undirected", "lgvg-x"), ("cora-undirected-bare", "lgvg"))
    for model in ("dlsm", ladder_model, "vgae")
    for fraction in (0.1, 0.25, 0.45, 0.65, 0.85)
]
TABLES = {
    "directed": Table(
        "DLSM Table 1: directed links", LINK_METRICS, _build_grid((*DIRECTED_GRAPHS, "cora-bare"), DLSM_TABLE_1)
    ),
    "communities": Table("DLSM Table 2: communities", COMMUNITY_METRICS, _build_grid(LABELED_GRAPHS, DLSM_TABLE_2)),
    "undirected": Table(
        "DLSM Table 6: undirected links",
        LINK_METRICS[:2],
        _build_grid(("nips12", "cora-undirected", "pubmed"), DLSM_TABLE_6),
    ),
    "lgvg": Table(
        "LGVG Table 1: undirected links",
        ("ap", "auc"),
        _build_grid(("nips12", "cora-undirected", "citeseer", "pubmed"), LGVG_TABLE_1),
    ),
    "ablations": Table("DLSM Table 3: ablations, links", LINK_METRICS, _build_grid(DIRECTED_GRAPHS, DLSM_TABLE_3)),
    "ablated-communities": Table(
        "DLSM Table 8: ablations, communities", COMMUNITY_METRICS, _build_grid(LABELED_GRAPHS, DLSM_TABLE_8)
    ),
    "degrees": Table(
        "DLSM Fig. 6: rank correlation of the reciprocal factors with the degrees",
        ("activity_rho", "popularity_rho"),
        _build_grid(("polblogs",), {"dlsm": "-"}),
    ),
    "depth": Table("DLSM Fig. 3a and LGVG Fig. 3b: by the number of stochastic layers", LINK_METRICS, DEPTH_SWEEP),
    "stick": Table("DLSM Fig. 3b: by v", LINK_METRICS, STICK_SWEEP),
    "share": Table(
        "LGVG Fig. 3c and 3d: by the test fraction; 5% more is for validation", LINK_METRICS[:2], TEST_FRACTION_SWEEP
    ),
}
