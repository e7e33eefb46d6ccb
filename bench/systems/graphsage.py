"""A directed GraphSAGE on a sparse node table, fed by PyG's `LinkNeighborLoader` on pyg-lib.

Target edges are masked in message passing, a batch shares its negatives, and a reversed edge ranks below the edge.
"""

import itertools

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus
from torch_geometric import EdgeIndex
from torch_geometric.data import Data
from torch_geometric.loader import LinkNeighborLoader
from torch_geometric.nn import SAGEConv

from bench.systems.job import Job


class GraphSage(nn.Module):
    """One layer with a convolution for each direction, and a linear map from senders to receivers."""

    def __init__(self, width: int) -> None:
        super().__init__()
        convolutions = [SAGEConv(width, width, root_weight=False) for _ in range(2)]
        self.convolutions = nn.ModuleList(convolutions)
        self.receiver_projection = nn.Linear(width, width)
        self.bias = nn.Parameter(torch.zeros(()))
        # Initially both outputs are a node's vector plus the means of its neighbors.
        for parameter in self.parameters():
            nn.init.zeros_(parameter)
        for convolution in convolutions:
            nn.init.eye_(convolution.lin_l.weight)

    def forward(self, x: Tensor, row_count: int, edge_indices: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Return the sender and receiver vectors of the first `row_count` nodes, given the edges of each direction."""
        roots = x[:row_count]
        layers = zip(self.convolutions, edge_indices, strict=True)
        state = roots + sum(layer((x, roots), edges) for layer, edges in layers)
        return state, state + self.receiver_projection(state)


def compute_loss(senders: Tensor, receivers: Tensor, batch: Data, bias: Tensor, settings: dict) -> Tensor:
    """Return the cross-entropy of edges and shared negatives, plus the ranking loss of reversed edges."""
    sources, targets = batch.edge_label_index[:, batch.edge_label > 0]
    negative_targets = batch.edge_label_index[:, batch.edge_label == 0].flatten()
    source_vectors = senders.index_select(0, sources)
    positive_scores = (source_vectors * receivers.index_select(0, targets)).sum(1)
    reverse_scores = (senders.index_select(0, targets) * receivers.index_select(0, sources)).sum(1)
    negative_scores = source_vectors @ receivers.index_select(0, negative_targets).T
    loss = (
        softplus(-positive_scores - bias).mean() + settings["negative_weight"] * softplus(negative_scores + bias).mean()
    )
    return loss + settings["reverse_weight"] * softplus(reverse_scores - positive_scores).mean()


def run_job(job: Job) -> None:
    """Report one point for each training time in the setting `seconds`."""
    settings = job.settings
    edges = torch.from_numpy(job.edges).long()
    edge_count = edges.shape[1]
    torch.manual_seed(0)
    loader = LinkNeighborLoader(
        Data(edge_index=torch.cat([edges, edges.flip(0)], 1), num_nodes=job.node_count),
        [settings["fanout"]],
        edge_label_index=edges,
        neg_sampling={"mode": "binary", "amount": settings["negatives"] / 2 / settings["batch"]},
        batch_size=settings["batch"],
        shuffle=True,
    )
    # Sorted by receiver, these let the last encoding be a sparse product.
    size = (job.node_count, job.node_count)
    full_graph = [EdgeIndex(index, sparse_size=size).sort_by("col")[0] for index in (edges, edges.flip(0))]

    job.start_timer()
    model = GraphSage(settings["width"])
    table = nn.Embedding(job.node_count, settings["width"], sparse=True)
    nn.init.normal_(table.weight, std=settings["table_scale"])
    optimizers = [
        torch.optim.Adam(model.parameters(), settings["rate"], fused=True),
        torch.optim.Adagrad(table.parameters(), settings["table_rate"]),
    ]
    batches = itertools.chain.from_iterable(itertools.repeat(loader))
    step_count = 0
    is_target = torch.zeros(edge_count, dtype=torch.bool)
    for time_limit in settings["seconds"]:
        while job.elapsed_seconds < time_limit:
            batch = next(batches)
            step_count += 1
            is_target[batch.input_id] = True
            is_unmasked = ~is_target[batch.e_id % edge_count]
            is_incoming = batch.e_id < edge_count
            is_target[batch.input_id] = False
            edge_indices = [batch.edge_index[:, is_unmasked & mask] for mask in (is_incoming, ~is_incoming)]
            senders, receivers = model(table(batch.n_id), batch.num_sampled_nodes[0], edge_indices)
            compute_loss(senders, receivers, batch, model.bias, settings).backward()
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()
        with job.pause_timer(), torch.no_grad():  # The encoding's time counts for this point only.
            senders, receivers = model(table.weight.detach(), job.node_count, full_graph)
            job.report_vectors(f"{step_count} steps", job.elapsed_seconds, senders.numpy(), receivers.numpy())


if __name__ == "__main__":
    run_job(Job())
