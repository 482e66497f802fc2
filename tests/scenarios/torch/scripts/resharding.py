"""Jobs that save after update 3 and can resume on other ranks: STYLE [MISTAKE]."""

import os
import sys

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.fsdp import fully_shard

style, mistake = (*sys.argv[1:], None)[:2]
dist.init_process_group("gloo")
rank, ranks = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
MOMENTS = ("exp_avg", "exp_avg_sq")


class WithDTensors:
    def __init__(self):
        net = nn.Sequential(nn.Linear(4, 7), nn.Tanh(), nn.Linear(7, 4))
        self.model = fully_shard(net, mesh=dist.init_device_mesh("cpu", (ranks,)))
        self.optimizer = torch.optim.Adam(net.parameters(), 0.1)

    def loss(self, x):
        return self.model(x + rank).square().mean()

    def state(self):
        return dict(zip("mo", get_state_dict(self.model, self.optimizer), strict=True))

    def save(self):
        checkpoint.save(self.state(), checkpoint_id="saved")

    def load(self):
        state = self.state()
        checkpoint.load({"m": state["m"]} if mistake else state, checkpoint_id="saved")
        set_state_dict(
            self.model, self.optimizer, model_state_dict=state["m"], optim_state_dict=state["o"]
        )


class ByHand:
    """Each rank has some of a layer's columns."""

    def __init__(self):
        self.model = nn.Linear(4 // ranks, 3, bias=False)
        self.model.weight.data = torch.randn(3, 4).chunk(ranks, 1)[rank].clone()
        self.optimizer = torch.optim.Adam(self.model.parameters(), 0.1)

    def loss(self, x):
        y = self.model(x.chunk(ranks, 1)[rank])
        dist.all_reduce(y.data)
        return y.square().mean()

    def save(self):
        state = self.optimizer.state[self.model.weight]
        own = [self.model.weight.data, *(state[name] for name in MOMENTS)]
        dist.all_gather_object(parts := [None] * ranks, torch.stack(own))
        if rank == 0:
            torch.save(torch.cat(parts, 2), "saved")

    def load(self):
        parts = torch.load("saved").chunk(ranks, 2)
        own = parts[{"reversed": -1 - rank, "first-part": 0}.get(mistake, rank)].clone()
        moments = parts[-1 - rank].clone() if mistake == "moments-reversed" else own
        self.model.weight.data = own[0]
        state = dict(zip(MOMENTS, moments[1:], strict=True))
        self.optimizer.state[self.model.weight] = state | {"step": torch.tensor(3.0)}


job = WithDTensors() if style == "dtensor" else ByHand()
first = 1
if os.path.exists("saved"):
    job.load()
    first = 4
for step in range(first, 7):
    job.optimizer.zero_grad()
    job.loss(torch.linspace(-1, step, 20).view(5, 4)).backward()
    job.optimizer.step()
    if step == 3:
        job.save()
dist.destroy_process_group()
