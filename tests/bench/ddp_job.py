"""Steps under any launcher: ddp_job.py heavy|small|all-reduce STEPS [pause].

Rank 0 prints the seconds of a step. With `pause` it does so after a tenth of the steps too, and
each time waits for a file named `go`, so that the memory of all ranks can be measured.
"""

import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

SIZES = {"heavy": (256, 128, 4), "small": (32, 8, 1), "all-reduce": (4, 1, 1)}
(width, length, depth), steps = SIZES[sys.argv[1]], int(sys.argv[2])
pauses = "pause" in sys.argv

dist.init_process_group("gloo")
torch.manual_seed(0)
layers = [
    nn.TransformerEncoderLayer(width, 4, 4 * width, 0, batch_first=True) for _ in range(depth)
]
model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers))
optimizer = torch.optim.AdamW(model.parameters())
torch.manual_seed(1 + dist.get_rank())
batch, zero = torch.randn(8, length, width), torch.zeros(1)


def step() -> None:
    if sys.argv[1] == "all-reduce":
        dist.all_reduce(zero)
        return
    optimizer.zero_grad()
    model(batch).square().mean().backward()
    optimizer.step()


step()
for count in [steps // 10, steps - steps // 10] if pauses else [steps]:
    dist.barrier()
    began = time.perf_counter()
    for _ in range(count):
        step()
    dist.barrier()
    if dist.get_rank() == 0:
        print("seconds", (time.perf_counter() - began) / max(count, 1), flush=True)
        while pauses and not Path("go").exists():
            time.sleep(0.05)
        Path("go").unlink(missing_ok=True)
dist.barrier()
dist.destroy_process_group()
