"""What troubleshooting guides have people run under torchrun: one all-reduce, on GPU 0.

With the argument `rate`, it then prints the bus bandwidth of ten more, as topo measures it.
"""
import os
import sys
import time

# NCCL admits two ranks to one GPU if it takes them for two hosts.
os.environ["NCCL_HOSTID"] = "topo-" + os.environ["RANK"]

import torch
import torch.distributed as dist

BYTES: int = 32 << 20


def seconds_of_one(data: torch.Tensor, rounds: int) -> float:
    start = time.perf_counter()
    for _ in range(rounds):
        dist.all_reduce(data)
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / rounds


dist.init_process_group("nccl")
ones: torch.Tensor = torch.ones(BYTES // 4, dtype=torch.int32, device="cuda:0")
seconds_of_one(ones, 1)
assert ones[0].item() == dist.get_world_size()
if sys.argv[1:] == ["rate"]:
    seconds_of_one(ones, 1)
    rate: float = BYTES / seconds_of_one(ones, 10) / 1e9
    if dist.get_rank() == 0:
        print(rate)
dist.destroy_process_group()
