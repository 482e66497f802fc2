"""A small model under DDP, written so that any number of ranks computes the same thing."""

import ranksim
import torch
import torch.distributed as dist
from torch import nn

dist.init_process_group("gloo")
rank, ranks = dist.get_rank(), dist.get_world_size()
torch.set_default_dtype(torch.float64)
torch.manual_seed(0)

model = nn.Sequential(nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 32))
model = nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
ranksim.watch(model, optimizer)

for step in range(1, 21):
    x = torch.randn(128, 32).chunk(ranks)[rank]  # this rank's part of the global batch
    optimizer.zero_grad()
    loss = nn.functional.mse_loss(model(x), x.sin())
    loss.backward()
    optimizer.step()
    ranksim.record("loss", loss)
    if rank == 0 and step % 10 == 0:
        print(f"step {step}: loss {loss.item():.4f} on rank 0")

dist.destroy_process_group()
