"""PyTorch-BigGraph, with a point after each epoch. Its last checkpoint is not counted in its time."""

import torch
from torchbiggraph.config import parse_config
from torchbiggraph.edgelist import EdgeList
from torchbiggraph.entitylist import EntityList
from torchbiggraph.graph_storages import FileEdgeStorage, FileEntityStorage
from torchbiggraph.model import make_model
from torchbiggraph.train import train_and_report_stats
from torchbiggraph.types import Side

from bench.systems.job import Job


def run_job(job: Job) -> None:
    """Train with the settings as PyTorch-BigGraph's configuration."""
    data = str(job.output_directory / "data")
    entities = FileEntityStorage(data)
    edges = FileEdgeStorage(data)
    entities.prepare()
    entities.save_count("node", 0, job.node_count)
    sources, targets = torch.from_numpy(job.edges).long()
    with edges.save_edges_by_appending(0, 0) as appender:
        appender.append_edges(EdgeList(*map(EntityList.from_tensor, (sources, targets)), torch.zeros_like(sources)))
    layout = {
        "entities": {"node": {"num_partitions": 1}},
        "relations": [{"name": "edge", "lhs": "node", "rhs": "node", "operator": job.settings.pop("operator")}],
        "entity_path": data,
        "edge_paths": [data],
        "checkpoint_path": str(job.output_directory / "model"),
        "workers": job.thread_count,
    }
    config = parse_config(layout | job.settings)

    job.start_timer()
    model = make_model(config)
    for epoch, _ in enumerate(train_and_report_stats(config, model), 1):
        with job.pause_timer() as seconds, torch.no_grad():
            table = model.get_embeddings("node", Side.LHS)
            senders, receivers = (
                model.adjust_embs(table.clone(), 0, "node", operator).numpy()
                for operator in (None, model.rhs_operators[0])
            )
            job.report_vectors(f"epoch {epoch}", seconds, senders, receivers)


if __name__ == "__main__":
    run_job(Job())
