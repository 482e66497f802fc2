"""Contrastive training under DDP, with a bug that DeCLUTR fixed in its pull request 212.

Each rank computes the loss of the whole batch, but only its own features carry a gradient. DDP then
averages what should be summed. Adam hides that from the loss curve.
"""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn

dist.init_process_group("gloo")
rank, ranks = dist.get_rank(), dist.get_world_size()


def gather(own: torch.Tensor) -> torch.Tensor:
    everyones = [torch.empty_like(own) for _ in range(ranks)]
    dist.all_gather(everyones, own.detach())
    everyones[rank] = own
    return torch.cat(everyones)


torch.manual_seed(0)
encoder = nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.Linear(32, 8, bias=False))
model = nn.parallel.DistributedDataParallel(encoder)
optimizer = torch.optim.AdamW(model.parameters())

for texts in torch.randn(100, 24, 1, 16):
    views = (texts + 0.1 * torch.randn(24, 2, 16)).chunk(ranks)[rank]
    anchors, positives = gather(F.normalize(model(views), dim=-1)).unbind(1)
    loss = F.cross_entropy(10 * anchors @ positives.T, torch.arange(24))
    optimizer.zero_grad()
    loss.backward()  # the fix is (loss * ranks).backward()
    optimizer.step()

dist.destroy_process_group()
