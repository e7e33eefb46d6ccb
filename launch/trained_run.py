"""The public interface of a finished run. Heavy modules are imported inside the methods, as in `api`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack, cast

from dlsm.engine.config.options import (
    ClusterOptions,
    CommunityOptions,
    DataSource,
    DeviceName,
    Direction,
    ExportOptions,
    ListOptions,
    LoadOptions,
    NewNodeOptions,
    QueryInputOptions,
    RecommendKeywords,
    RecommendOptions,
    ScoreOptions,
    Side,
    SideOptions,
    SimilarKeywords,
    SimilarOptions,
    TableOutputOptions,
    VectorOptions,
)
from dlsm.engine.storage.paths import StrPath, is_uri, redact_uri

if TYPE_CHECKING:
    import pyarrow as pa
    import torch
    from torch_geometric.data import Data

    from dlsm.engine.analysis.communities import Communities
    from dlsm.engine.evaluation.link_prediction import Evaluation
    from dlsm.engine.inference.export import EmbeddingExport, ExportSummary
    from dlsm.engine.inference.pair_scores import StoredScorer
    from dlsm.engine.models.pyg_layers import EncoderFactory
    from dlsm.engine.retrieval.recommender import Recommender
    from dlsm.engine.training.runtime import TrainingSummary

type NodeId = str | int


class TrainedRun:
    """A finished run. Pairs, edges and labels may be files or objects in memory; rows are returned as Arrow tables.

    Every method raises `DlsmError` for an invalid argument or input, for a corrupt file of the run, and for an output
    that would overwrite an input or a part of the run.

    Attributes:
        location: The run's absolute path, or its URI.
        path: The run's directory. For a run in an object store, this machine's cache of it.
        summary: The result of training, with the keys of `dlsm train --json`.
        custom_encoder: The `encoder` that the run was opened with.
    """

    def __init__(self, path: StrPath, device: DeviceName = "auto", encoder: "EncoderFactory | None" = None) -> None:
        from dlsm.engine.artifacts.run_directory import open_finished_run

        self._device_name = _validate(LoadOptions, device=device)["device"]
        self._run = open_finished_run(path)
        self.custom_encoder = encoder
        self.location = self._run.storage.location
        self.path = self._run.path
        self.summary = cast("TrainingSummary", self._run.summary)

    def __repr__(self) -> str:
        model = self._run.plan["model"]
        return f"TrainedRun({self._run.storage.name!r}, model={model!r}, nodes={self._run.graph.node_count})"

    @property
    def metadata(self) -> dict[str, Any]:
        """The model's name, and the parameters that reproduce its scores from the embeddings, such as `beta`."""
        return self._open_export().metadata

    def evaluate(self, pairs: DataSource = None, k: int = 10, **options: Unpack[QueryInputOptions]) -> "Evaluation":
        """Return the metrics of `dlsm evaluate --json` on the held-out test pairs, or on `pairs`.

        Training edges among `pairs` are skipped. If `pairs` has no labels, non-edges are sampled.
        """
        from dlsm.engine.evaluation.link_prediction import evaluate

        values = _validate(ListOptions, k=k, **options)
        return evaluate(self._run, pairs, values, self._select_device(), self.custom_encoder)

    def stream_scores(self, pairs: DataSource, **options: Unpack[ScoreOptions]) -> Iterator["pa.RecordBatch"]:
        """Yield the rows of `score` in batches."""
        from dlsm.engine.inference.pair_scores import stream_scores
        from dlsm.engine.retrieval.requests import stream_known_pairs

        options = _validate(ScoreOptions, **options)
        batches = stream_known_pairs(self._run.graph, pairs, options)
        # The rows are read on the host, so a GPU would not repay the import of torch.
        uses_stored_scorer = options["scorer"] == "embedding" and self._device_name != "cuda"
        scorer = self._stored_scorer if uses_stored_scorer else self._recommender.get_scorer(options["scorer"])
        return stream_scores(scorer, self._run.graph, batches)

    def score(self, pairs: DataSource, **options: Unpack[ScoreOptions]) -> "pa.Table":
        """Return the source, target and score of each pair, in order. By default a score is the decoder's log-odds."""
        import pyarrow as pa

        from dlsm.engine.inference.pair_scores import get_score_schema

        return pa.Table.from_batches(self.stream_scores(pairs, **options), get_score_schema(self._run.graph))

    def stream_recommendations(
        self, nodes: DataSource = None, k: int = 10, direction: Direction = "out", **options: Unpack[RecommendKeywords]
    ) -> Iterator["pa.RecordBatch"]:
        """Yield the rows of `recommend` in batches."""
        from dlsm.engine.retrieval.requests import resolve_request

        values = _validate(RecommendOptions, k=k, direction=direction, **options)
        values["scorer"] = self._recommender.choose_scorer(values["scorer"])
        request = resolve_request(self._run.graph, nodes, values)
        if values["workers"] == 1:
            return self._recommender.stream_recommendations(request)

        from dlsm.launch.ray_launcher.recommend import recommend_in_tasks

        return recommend_in_tasks(self._run, request, values["workers"], values["cluster_timeout"])

    def recommend(
        self, nodes: DataSource = None, k: int = 10, direction: Direction = "out", **options: Unpack[RecommendKeywords]
    ) -> "pa.Table":
        """Return the `k` likeliest new targets ("out") or sources ("in") of one id, of several, or of every node.

        A list is shorter only if fewer nodes pass the filters. The first call loads what later calls reuse.
        """
        import pyarrow as pa

        return pa.Table.from_batches(self.stream_recommendations(nodes, k, direction, **options))

    def write_recommendations(
        self,
        out: StrPath,
        nodes: DataSource = None,
        k: int = 10,
        direction: Direction = "out",
        allow_formulas: bool = False,
        **options: Unpack[RecommendKeywords],
    ) -> int:
        """Stream the rows of `recommend` to a .tsv, .csv or .parquet file, and return their count."""
        stream_rows = partial(self.stream_recommendations, nodes, k, direction, **options)
        inputs = [options.get("candidates"), options.get("exclude")]
        return self._write_lists(out, stream_rows, nodes is None, allow_formulas, inputs)

    def stream_similar(
        self, nodes: DataSource = None, k: int = 10, **options: Unpack[SimilarKeywords]
    ) -> Iterator["pa.RecordBatch"]:
        """Yield the rows of `similar` in batches."""
        from dlsm.engine.retrieval.requests import ListRequest, find_nodes

        values = _validate(SimilarOptions, k=k, **options)
        request = ListRequest(find_nodes(self._run.graph, nodes, values["unknown_ids"], values["side"]), values["k"])
        return self._recommender.stream_similar_nodes(request)

    def similar(self, nodes: DataSource = None, k: int = 10, **options: Unpack[SimilarKeywords]) -> "pa.Table":
        """Return the `k` nearest nodes, by the cosine of positions, of one id, of several, or of every node."""
        import pyarrow as pa

        return pa.Table.from_batches(self.stream_similar(nodes, k, **options))

    def write_similar(
        self,
        out: StrPath,
        nodes: DataSource = None,
        k: int = 10,
        allow_formulas: bool = False,
        **options: Unpack[SimilarKeywords],
    ) -> int:
        """Stream the rows of `similar` to a .tsv, .csv or .parquet file, and return their count."""
        stream_rows = partial(self.stream_similar, nodes, k, **options)
        return self._write_lists(out, stream_rows, nodes is None, allow_formulas, [])

    def read_node_ids(self, source: DataSource, encoding: str | None = None) -> "pa.Array":
        """Return the ids in a file with one id per line, for use as `nodes`. They are not looked up."""
        from dlsm.engine.io.readers.nodes import read_node_ids

        return read_node_ids(source, self._run.graph, encoding)

    def embeddings(self, columns: Sequence[str] | None = None) -> "pa.Table":
        """Return the contents of a Parquet export in memory. `columns` selects vectors, or `query` and `item`."""
        return self._open_export().select_columns(_validate(VectorOptions, columns=columns)["columns"]).to_table()

    def export(
        self,
        path: StrPath,
        columns: Sequence[str] | None = None,
        allow_formulas: bool = False,
        workers: int = 1,
        **cluster_options: Unpack[ClusterOptions],
    ) -> "ExportSummary":
        """Write every node's embedding in the format that the extension of `path` names.

        With several `workers`, Ray tasks write a directory of that many Parquet parts.
        """
        options = _validate(
            ExportOptions, columns=columns, allow_formulas=allow_formulas, workers=workers, **cluster_options
        )
        if options["workers"] == 1:
            with self._stage_output(path) as local_path:
                return self._open_export().write(local_path, options["columns"], allow_formulas)

        from dlsm.launch.ray_launcher.export import export_in_parts

        self._run.check_output(path)
        return export_in_parts(self._run, path, options)

    def embed(
        self,
        edges: DataSource,
        out: StrPath | None = None,
        *,
        columns: Sequence[str] | None = None,
        allow_formulas: bool = False,
        **options: Unpack[NewNodeOptions],
    ) -> "pa.Table":
        """Return `embeddings` for the nodes of `edges` that the run lacks, and export them to `out` if it is given."""
        from dlsm.engine.inference.inductive import embed
        from dlsm.engine.io.writers.embeddings import get_export_format

        options = _validate(NewNodeOptions, **options)
        column_names = _validate(VectorOptions, columns=columns, allow_formulas=allow_formulas)["columns"]
        if out is None:
            export = embed(self._run, edges, options, self.custom_encoder)
        else:
            with self._stage_output(out, edges, options["nodes"], options["features"]) as path:
                get_export_format(path)  # Fail before encoding starts.
                export = embed(self._run, edges, options, self.custom_encoder)
                export.write(path, column_names, allow_formulas)
        return export.select_columns(column_names).to_table()

    def communities(
        self,
        k: int | None = None,
        labels: DataSource = None,
        min_size: int = 0,
        out: StrPath | None = None,
        allow_formulas: bool = False,
    ) -> "Communities":
        """Cluster the nodes and score the clusters against any labels. `out` gets a row for each node."""
        from dlsm.engine.analysis.communities import find_communities
        from dlsm.engine.io.writers.tables import get_table_format, write_table

        options = _validate(CommunityOptions, k=k, min_size=min_size, allow_formulas=allow_formulas)
        if out is None:
            return find_communities(self._run, options["k"], labels, options["min_size"])
        with self._stage_output(out, labels) as path:
            get_table_format(path)  # Fail before clustering starts.
            communities = find_communities(self._run, options["k"], labels, options["min_size"])
            write_table(path, communities.iterate_batches(), allow_formulas)
        return communities

    def influence(self, node: NodeId, side: Side | None = None) -> "pa.Table":
        """Return the probability and the strength of each neighbor's influence on `node`."""
        from dlsm.engine.analysis.influence import compute_influence

        return compute_influence(self._run, node, _validate(SideOptions, side=side)["side"])

    def report(self, out: StrPath | None = None) -> Path | str:
        """Write a self-contained HTML page, by default `report.html` in the run, and return its path or URI."""
        from dlsm.engine.artifacts.run_directory import REPORT_FILE
        from dlsm.engine.report.render import write_report

        out = out or self._run.storage.get_location(REPORT_FILE)
        with self._stage_output(out) as path:
            write_report(self._run, path, self.evaluate)
        return redact_uri(out) if is_uri(out) else Path(out).expanduser()

    def to_pyg(self) -> "Data":
        """Return the graph with its features, labels and embeddings as node attributes, and each row's `node_id`."""
        from dlsm.engine.inference.pyg_data import build_pyg_data

        return build_pyg_data(self._run)

    def __getstate__(self) -> dict[str, object]:
        """Omit what queries have loaded. A copy loads it again."""
        return {name: value for name, value in vars(self).items() if name not in ("_recommender", "_stored_scorer")}

    @cached_property
    def _recommender(self) -> "Recommender":
        from dlsm.engine.retrieval.recommender import Recommender

        return Recommender(self._run, self._select_device())

    @cached_property
    def _stored_scorer(self) -> "StoredScorer":
        from dlsm.engine.inference.pair_scores import StoredScorer

        return StoredScorer(self._run)

    def _write_lists(
        self,
        out: StrPath,
        stream_rows: Callable[[], Iterator["pa.RecordBatch"]],
        lists_all_nodes: bool,
        allow_formulas: bool,
        inputs: Sequence[DataSource],
    ) -> int:
        from dlsm.engine.io.writers.formulas import check_no_formulas
        from dlsm.engine.io.writers.tables import get_table_format, write_table

        _validate(TableOutputOptions, allow_formulas=allow_formulas)
        with self._stage_output(out, *inputs) as path:
            get_table_format(path)  # Both checks fail before the search starts.
            if lists_all_nodes and not allow_formulas:
                check_no_formulas(path, [self._run.graph.node_ids])
            return write_table(path, stream_rows(), allow_formulas)

    def _select_device(self) -> "torch.device":
        from dlsm.engine.runtime.device import select_device

        return select_device(self._device_name)

    def _open_export(self) -> "EmbeddingExport":
        from dlsm.engine.inference.export import EmbeddingExport

        return EmbeddingExport.from_run(self._run)

    def _stage_output(self, out: StrPath, *inputs: DataSource) -> AbstractContextManager[Path]:
        """Return `stage_output` for a file that may overwrite neither `inputs`, nor the run, nor the run's inputs."""
        from dlsm.engine.storage.outputs import stage_output

        self._run.check_output(out)
        return stage_output(out, inputs=inputs)


def _validate[Group](group: type[Group], /, **values: object) -> Group:
    from dlsm.engine.config.validation import validate_options

    return validate_options(group, values)
