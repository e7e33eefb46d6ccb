"""Every user option with its type, bounds, default and help. Flags, TOML keys and keywords derive from these.

`--help` imports this module, so it must import nothing slow.
"""

from dataclasses import dataclass
from functools import cache
from os import PathLike
from typing import Annotated, Any, Literal, TypedDict, get_type_hints

from annotated_types import Ge, Interval, MinLen

from dlsm.engine.config.presets import PRESETS

MAX_WIDTH = 1024
MAX_WORKERS = 1024

# The model registry: `dlsm.engine.models.<name>` defines each model's `SPEC`.
ModelName = Literal["dlsm", "lgvg", "vgae", "gravity"]
DeviceName = Literal["auto", "cpu", "cuda"]
Direction = Literal["out", "in"]
Side = Literal["source", "target"]
ScorerName = Literal["ranker", "embedding"]
UnknownIdPolicy = Literal["error", "skip"]
DateOrder = Literal["day-first", "month-first"]
EncoderName = Literal["directed", "paper", "gcn", "sage", "gat", "own"]
SamplerName = Literal["neighbor", "subgraph", "full"]
SamplerBackendName = Literal["native", "pyg-lib"]

Count = Annotated[int, Ge(1)]
Width = Annotated[int, Interval(ge=1, le=MAX_WIDTH)]
Widths = Annotated[tuple[Width, ...] | list[Width], MinLen(1)] | Width
Weight = Annotated[float, Ge(0)]
Fraction = Annotated[float, Interval(ge=0, le=1)]
ProperFraction = Annotated[float, Interval(ge=0, le=0.99)]
# A path, a URL, or a table, matrix or graph in memory. The readers check it.
DataSource = Any
# A column's name or its number from 1. None uses a column with a usual name, True requires one, and False uses none.
AttributeChoice = str | int | bool | None


@dataclass(frozen=True)
class Option:
    """The help and the default of an option. A default of None is resolved from the graph or the machine."""

    help: str
    default: Any = None
    metavar: str | None = None  # The value's placeholder in `--help`, if not the one for its type.


class EdgeColumnOptions(TypedDict, total=False):
    """How to read a table of node pairs."""

    source: Annotated[str | int | None, Option("source column: its name, or its number from 1", metavar="COL")]
    target: Annotated[str | int | None, Option("target column: its name, or its number from 1", metavar="COL")]
    encoding: Annotated[str | None, Option("encoding of text files (default: UTF-8, with optional byte order mark)")]


class NewNodeOptions(EdgeColumnOptions, total=False):
    """How to read nodes and their edges."""

    nodes: Annotated[DataSource, Option("file of all node ids, one per line; adds isolated nodes, orders feature rows")]
    features: Annotated[DataSource, Option("node features: a matrix (.npy, .npz, .mtx) or a table keyed by id")]
    undirected: Annotated[bool, Option("treat every edge as running in both directions", False)]
    weight: Annotated[
        AttributeChoice, Option("column of edge weights (default: one named weight, count or rating)", metavar="COL")
    ]
    time: Annotated[
        AttributeChoice, Option("column of edge times (default: one named time, timestamp or date)", metavar="COL")
    ]
    date_order: Annotated[DateOrder | None, Option("how to read times such as 01/02/2003 (default: from the others)")]


class GraphOptions(NewNodeOptions, total=False):
    """How to read a graph."""

    bipartite: Annotated[
        bool | None, Option("sources and targets have separate ids, as users and items do (default: from the input)")
    ]
    labels: Annotated[
        DataSource, Option("table of node id and label; scores communities, and only LGVG-X trains on it")
    ]


class ModelOptions(TypedDict, total=False):
    """Options of the latent models. A model accepts those that its configuration class names."""

    ladder: Annotated[Widths | None, Option("width of each stochastic layer, from the top")]
    dimensions: Annotated[Annotated[int, Interval(ge=1, le=256)] | None, Option("width of the positions")]
    stick: Annotated[float, Interval(ge=0.01, le=0.999), Option("v of the memberships' stick-breaking prior", 0.9)]
    concentration: Annotated[
        Annotated[float, Ge(1e-3)] | None, Option("scale of the Gamma or Weibull shapes; higher means less noise")
    ]
    memberships: Annotated[bool, Option("gate DLSM's ladder with community memberships", True)]
    factors: Annotated[
        Literal["both", "shared", "none"], Option("DLSM's activity and popularity: separate, shared or absent", "both")
    ]
    hierarchy: Annotated[bool, Option("make every layer of DLSM's ladder stochastic, not only the top one", True)]
    mean_positions: Annotated[bool, Option("store DLSM's positions as posterior means, without their spread", False)]
    store_gates: Annotated[bool, Option("store DLSM's gates as its memberships, not ones derived from z", False)]
    link: Annotated[
        Literal["auto", "cosine", "poisson"], Option("LGVG's link; poisson is 1 - exp(-zMz) and is directed", "auto")
    ]
    side_information: Annotated[bool, Option("LGVG-X: also reconstruct the features and train on the labels", False)]
    feature_weight: Annotated[Weight | None, Option("weight of LGVG-X's feature reconstruction loss")]
    label_weight: Annotated[Weight | None, Option("weight of LGVG-X's classification loss")]


class Settings(ModelOptions, total=False):
    """Options that determine a run's result. They are stored with the run and cannot change when it resumes."""

    model: Annotated[ModelName, Option("latent model", "dlsm")]
    published: Annotated[bool, Option("use the paper's wiring, initialization and priors for the latent layers", False)]
    seed: Annotated[int, Interval(ge=0, le=2**63 - 1), Option("seed of the split, initialization and sampling", 0)]
    test_fraction: Annotated[ProperFraction, Option("fraction of edges held out for test, up to 20,000", 0.1)]
    valid_fraction: Annotated[ProperFraction, Option("fraction of edges held out for validation, up to 20,000", 0.05)]
    effort: Annotated[float, Interval(ge=0.01, le=1000), Option("multiple of the default training cost", 1.0, "X")]
    steps: Annotated[Count | None, Option("length of the training schedule")]
    max_seconds: Annotated[Annotated[float, Ge(1e-3)] | None, Option("shorten the schedule to this training time")]

    table: Annotated[bool | None, Option("learn an embedding table; always enabled without features")]
    input_width: Annotated[Width | None, Option("width of the embedding table and of the projected features")]
    hidden: Annotated[Widths | None, Option("width of each encoder layer")]
    dropout: Annotated[ProperFraction | None, Option("dropout on the encoder's input")]
    feature_dropout: Annotated[ProperFraction | None, Option("fraction of feature columns dropped in each step")]
    standardize_features: Annotated[bool, Option("center dense features, and shrink outsized sparse columns", True)]
    auxiliary_features: Annotated[bool | None, Option("rely on the table, and start the feature projection at zero")]
    principal_start: Annotated[bool | None, Option("initialize the feature projection with leading singular vectors")]
    layer_norm: Annotated[bool | None, Option("normalize each encoder layer's output")]
    smoothing: Annotated[Annotated[int, Ge(0)] | None, Option("smoothing iterations that initialize the table")]

    sampler: Annotated[Literal["auto", SamplerName], Option("how batches are sampled", "auto")]
    sampler_backend: Annotated[SamplerBackendName, Option("implementation of neighbor sampling", "native")]
    batch_edges: Annotated[
        Annotated[int, Interval(ge=1, le=2**22)] | None, Option("positive edges per worker and step")
    ]
    fanout: Annotated[Width | None, Option("out- and in-neighbors sampled per node at each hop")]
    window_edges: Annotated[
        Annotated[float, Ge(1)] | None, Option("target edges that the subgraph sampler takes from one window")
    ]
    hidden_share: Annotated[
        Annotated[float, Interval(ge=0.01, le=1)] | None,
        Option("fraction of edges that a step masks and samples its targets from"),
    ]
    hide_targets: Annotated[bool, Option("mask a step's target edges in message passing", True)]
    hide_reverse: Annotated[bool | None, Option("mask the reverse of each masked edge too")]
    visible_share: Annotated[Fraction | None, Option("fraction of the target edges that stay unmasked")]
    negatives: Annotated[
        Annotated[int, Interval(ge=1, le=2**16)] | None, Option("negative targets per node of a batch")
    ]

    negative_weight: Annotated[Weight | None, Option("weight of all non-edges relative to all edges")]
    reverse_weight: Annotated[Weight | None, Option("weight of ranking each one-way edge above its reverse")]
    source_share: Annotated[Fraction | None, Option("fraction of the non-edges' weight that follows out-degree")]
    target_power: Annotated[Fraction | None, Option("exponent of the target's in-degree in a non-edge's weight")]
    softmax_share: Annotated[Fraction | None, Option("fraction of the link loss that is a sampled softmax")]
    reciprocal_weight: Annotated[Weight | None, Option("softmax weight of the likely reverses of one-way edges")]
    source_power: Annotated[Fraction | None, Option("exponent of the out-degree that divides a softmax weight")]
    kl_weight: Annotated[Weight | None, Option("weight of the mean KL per node; it is also divided by the node count")]

    learning_rate: Annotated[Weight | None, Option("peak learning rate of the dense weights")]
    weight_decay: Annotated[Weight | None, Option("decoupled weight decay of the dense matrices")]
    table_rate: Annotated[Weight | None, Option("peak learning rate of the embedding table")]
    validations: Annotated[Count | None, Option("validations over the whole schedule")]
    patience: Annotated[Count | None, Option("validations without improvement before early stopping")]
    ranker: Annotated[bool, Option("fit the ranker that orders recommendations", True)]


class EncoderOptions(TypedDict, total=False):
    """A setting that is declared separately because `dlsm.train` also accepts a module factory for it."""

    encoder: Annotated[
        EncoderName, Option("graph layer: built-in, DLSM's Eq. 7, torch-geometric's, or custom (Python)", "directed")
    ]


class RunSettings(Settings, EncoderOptions, total=False):
    """The `settings` and the `plan` of `run.json`."""


class ClusterOptions(TypedDict, total=False):
    """How a command with several workers uses a Ray cluster."""

    cluster_timeout: Annotated[Weight, Option("how long to wait for the cluster to start workers", 1200, "SECONDS")]


class ResourceOptions(ClusterOptions, total=False):
    """Where a run trains. These may change when it resumes."""

    device: Annotated[DeviceName, Option("where to train", "auto")]
    workers: Annotated[
        int | str | tuple[int, int] | list[int],
        Option("worker processes: N, or MIN:MAX for elastic training; 1 does not use Ray", 1, "N"),
    ]
    threads: Annotated[Width | None, Option("CPU threads per worker (default: an even share of the cores)")]
    checkpoint_seconds: Annotated[
        Weight | None, Option("checkpoint interval (default: 60, or 20 times a checkpoint's duration if longer)")
    ]
    restarts: Annotated[int, Ge(0), Option("how many times lost workers are replaced before the job fails", 10)]


class RunOutputOptions(TypedDict, total=False):
    """What a command that trains writes and shows."""

    overwrite: Annotated[bool, Option("replace the run at the output, once the new one is complete", False)]
    progress: Annotated[bool, Option("show a progress bar", True)]
    tensorboard: Annotated[bool, Option("also write the training curves to RUN/tensorboard", False)]


class TrainCommandOptions(RunOutputOptions, total=False):
    """Options of one training command that a TOML file cannot set, except for `preset`."""

    preset: Annotated[str | None, Option(f"named settings: {', '.join(PRESETS)}")]
    config: Annotated[str | PathLike | None, Option("TOML file of options; flags override it", metavar="F.toml")]
    valid: Annotated[DataSource, Option("validation pairs (source, target, 1 or 0) to use instead of a random split")]
    test: Annotated[DataSource, Option("test pairs (source, target, 1 or 0) to use instead of a random split")]


class TrainOptions(TrainCommandOptions, GraphOptions, Settings, ResourceOptions, total=False):
    """The keywords of `dlsm.train`."""


class UpdateOptions(NewNodeOptions, RunOutputOptions, ResourceOptions, total=False):
    """The keywords of `dlsm.update`."""

    nodes: Annotated[DataSource, Option("file of node ids, one per line; adds isolated nodes, orders feature rows")]
    features: Annotated[DataSource, Option("features of the new nodes, in the form that the run was trained with")]
    labels: Annotated[DataSource, Option("table of node id and label, which adds to or replaces the run's labels")]
    steps: Annotated[Count | None, Option("length of the training schedule (default: from the size of the change)")]


class GraphSizeOptions(TypedDict):
    """The size of a generated graph."""

    nodes: Annotated[int, Ge(2), Option("number of nodes")]
    edges: Annotated[Count, Option("number of edges")]


class GenerateOptions(TypedDict, total=False):
    """The keywords of `dlsm.generate`."""

    labels: Annotated[str | PathLike | None, Option("also write each node's first community to this file")]
    communities: Annotated[Count | None, Option("number of communities (default: from the graph's size)")]
    overlap: Annotated[Fraction, Option("fraction of nodes in two communities", 0.2)]
    reciprocity: Annotated[Fraction, Option("fraction of edges whose reverse is an edge", 0.2)]
    mixing: Annotated[Fraction, Option("fraction of edges that ignore communities", 0.1)]
    seed: Annotated[int, Interval(ge=0, le=2**63 - 1), Option("random seed", 0)]


class LoadOptions(TypedDict, total=False):
    """How a finished run is opened."""

    device: Annotated[DeviceName, Option("where to compute", "auto")]


class TableOutputOptions(TypedDict, total=False):
    """How a table is written."""

    allow_formulas: Annotated[bool, Option("write ids such as =1+1 to a .tsv or .csv file", False)]


class VectorOptions(TableOutputOptions, total=False):
    """How embeddings are written."""

    columns: Annotated[
        list[str] | tuple[str, ...] | str | None, Option("vectors to write (default: all; for .txt, z)", metavar="A,B")
    ]


class ExportOptions(VectorOptions, ClusterOptions, total=False):
    """The options of `export`."""

    workers: Annotated[int, Interval(ge=1, le=MAX_WORKERS), Option("write a directory of N Parquet parts on Ray", 1)]


class QueryInputOptions(TypedDict, total=False):
    """How a query reads its input."""

    encoding: Annotated[str | None, Option("encoding of text files (default: that of the run's input)")]
    unknown_ids: Annotated[UnknownIdPolicy, Option("fail on an id that the graph lacks, or skip its row", "error")]


class ScoreOptions(QueryInputOptions, total=False):
    """The options of `score`."""

    scorer: Annotated[
        ScorerName, Option("the decoder's log-odds, or the score that orders recommendations", "embedding")
    ]


class ListOptions(QueryInputOptions, total=False):
    """The options of `evaluate`, and of every command that builds lists."""

    k: Annotated[Count, Option("length of each node's list", 10, "K")]


class SideOptions(TypedDict, total=False):
    """How an id of a bipartite graph is looked up."""

    side: Annotated[
        Side | None, Option("on a bipartite graph, the nodes' side (default: where the id is; else target)")
    ]


class SimilarKeywords(QueryInputOptions, SideOptions, total=False):
    """The keyword-only options of `similar`."""


class SimilarOptions(ListOptions, SimilarKeywords, total=False):
    """The options of `similar`."""


class RecommendKeywords(QueryInputOptions, ClusterOptions, total=False):
    """The keyword-only options of `recommend`."""

    scorer: Annotated[ScorerName | None, Option("what orders the lists (default: the ranker, if the run has one)")]
    candidates: Annotated[DataSource, Option("file of the only ids that may be recommended, one per line")]
    exclude: Annotated[
        DataSource, Option("file of (source, target) pairs that must not be recommended", metavar="PAIRS")
    ]
    include_known: Annotated[bool, Option("also recommend edges of the input", False)]
    explain: Annotated[bool, Option("add columns with the evidence for each pair", False)]
    workers: Annotated[int, Interval(ge=1, le=MAX_WORKERS), Option("divide the nodes among N Ray tasks", 1)]


class RecommendOptions(ListOptions, RecommendKeywords, total=False):
    """The options of `recommend`."""

    direction: Annotated[Direction, Option("recommend each node's targets (out) or its sources (in)", "out")]


class CommunityOptions(TableOutputOptions, total=False):
    """The options of `communities`."""

    k: Annotated[Count | None, Option("number of communities (default: of labels, or the most modular)", metavar="K")]
    labels: Annotated[DataSource, Option("table of node id and label (default: the labels of the run)")]
    min_size: Annotated[int, Ge(0), Option("leave out smaller classes, or dissolve smaller communities", 0)]


@cache
def get_options(group: type) -> dict[str, Option]:
    """Return the `Option` of each name in a `TypedDict` of this module."""
    return {name: hint.__metadata__[-1] for name, hint in get_type_hints(group, include_extras=True).items()}
