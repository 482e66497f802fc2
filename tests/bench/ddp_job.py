"""Steps under any launcher: ddp_job.py heavy|small|mlp|all-reduce STEPS [pause].

Rank 0 prints the seconds of a step. With `pause` it does so after a tenth of the steps too, and
each time waits for a file named `go`, so that the memory of all ranks can be measured.
"""

import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

SIZES = {"heavy": (256, 128, 4), "small": (32, 8, 1), "mlp": (64, 4, 3), "all-reduce": (4, 1, 1)}
(width, length, depth), steps = SIZES[sys.argv[1]], int(sys.argv[2])
pauses = "pause" in sys.argv


def layer() -> nn.Module:
    if sys.argv[1] == "mlp":
        return nn.Sequential(nn.Linear(width, width), nn.GELU())
    return nn.TransformerEncoderLayer(width, 4, 4 * width, 0, batch_first=True)


if torch.cuda.is_available():
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
device = "cuda" if torch.cuda.is_available() else "cpu"
dist.init_process_group("nccl" if device == "cuda" else "gloo")
torch.manual_seed(0)
net = nn.Sequential(*(layer() for _ in range(depth))).to(device)
model = nn.parallel.DistributedDataParallel(net) if dist.get_world_size() > 1 else net
optimizer = torch.optim.AdamW(model.parameters())
torch.manual_seed(1 + dist.get_rank())
batch, zero = torch.randn(8, length, width, device=device), torch.zeros(1, device=device)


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
    if dist.get_rank() == 0 and count:
        print("seconds", (time.perf_counter() - began) / count, flush=True)
        while pauses and not Path("go").exists():
            time.sleep(0.05)
        Path("go").unlink(missing_ok=True)
dist.barrier()
dist.destroy_process_group()
