import torch

from dlsm.kernels.bucketize import bucketize, merge_rows, pack_rows, unpack_rows


def launch_kernels():
    buckets = bucketize(torch.zeros(4096, dtype=torch.int32), 8, 1024)
    for dim in 64, 1024:
        packed = pack_rows(torch.zeros(4096, dim), buckets.input_indices)
        unpack_rows(packed, buckets.slot_indices, dim)
        merge_rows(packed, buckets.local_rows, dim, torch.zeros(512, 8, dtype=torch.int32))
