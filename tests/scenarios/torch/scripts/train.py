"""Trains one small model under any of PyTorch's kinds of parallelism, on the same global batches.

torchrun --nproc-per-node 4 train.py ddp fsdp
ranksim torchrun --ranks 4 --reference train.py fsdp-tp
"""

import argparse
from collections import OrderedDict

import ranksim
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.functional import mse_loss
from torch.nn.parallel import DistributedDataParallel

WIDTH, HIDDEN, BLOCKS, BATCH = 7, 12, 4, 192


def new_model():
    torch.manual_seed(0)
    blocks = OrderedDict()
    for i in range(BLOCKS):
        layers = OrderedDict(up=nn.Linear(WIDTH, HIDDEN), act=nn.Tanh())
        blocks[f"block{i}"] = nn.Sequential(OrderedDict(layers, down=nn.Linear(HIDDEN, WIDTH)))
    return nn.Sequential(blocks)


def batch(step, part=0, parts=1):
    """A part of the step's global batch, which is the same for any number of ranks."""
    data = torch.randn(2, BATCH, WIDTH, generator=torch.Generator().manual_seed(step))
    return data.chunk(parts, dim=1)[part]


def sgd(model):
    return torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)


def stepper(model, optimizer, part, parts):
    def step(number):
        x, target = batch(number, part, parts)
        optimizer.zero_grad()
        loss = mse_loss(model(x), target)
        loss.backward()
        optimizer.step()
        return loss

    return model, optimizer, step


def split_blocks(model, mesh):
    for block in model:
        parallelize_module(block, mesh, {"up": ColwiseParallel(), "down": RowwiseParallel()})


def shard_blocks(model, mesh):
    for module in [*model, model]:
        fully_shard(module, mesh=mesh)


def ddp(model, rank, ranks):
    model = DistributedDataParallel(model, bucket_cap_mb=0.001)
    return stepper(model, sgd(model), rank, ranks)


def zero(model, rank, ranks):
    from torch.distributed.optim import ZeroRedundancyOptimizer

    model = DistributedDataParallel(model, find_unused_parameters=True)
    optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam, lr=0.01)
    return stepper(model, optimizer, rank, ranks)


def fsdp(model, rank, ranks):
    shard_blocks(model, init_device_mesh("cpu", (ranks,)))
    return stepper(model, sgd(model), rank, ranks)


def tp(model, rank, ranks):
    split_blocks(model, init_device_mesh("cpu", (ranks,)))
    return stepper(model, sgd(model), 0, 1)


def fsdp_tp(model, rank, ranks):
    width = min(ranks, 2)
    mesh = init_device_mesh("cpu", (ranks // width, width), mesh_dim_names=("dp", "tp"))
    split_blocks(model, mesh["tp"])
    shard_blocks(model, mesh["dp"])
    return stepper(model, sgd(model), mesh["dp"].get_local_rank(), mesh["dp"].size())


def pipeline(model, rank, ranks):
    from torch.distributed.pipelining import PipelineStage, Schedule1F1B

    # A slice keeps the blocks' names, so that each parameter has its global one.
    model = model[rank * BLOCKS // ranks : (rank + 1) * BLOCKS // ranks]
    stage = PipelineStage(model, rank, ranks, torch.device("cpu"))
    schedule, optimizer = Schedule1F1B(stage, 4, mse_loss), sgd(model)

    def step(number):
        x, target = batch(number)
        losses = []
        optimizer.zero_grad()
        schedule.step(*([x] if stage.is_first else []), target=target, losses=losses)
        optimizer.step()
        return torch.stack(losses).mean() if losses else None

    return model, optimizer, step


def mmengine(model, rank, ranks):
    from mmengine import MODELS
    from mmengine.model import BaseModel, MMDistributedDataParallel
    from mmengine.optim import OptimWrapper

    name = f"Regression in {torch.get_default_dtype()}".replace(".", " ")

    @MODELS.register_module(name)  # which fails if ranks share the registry
    class Regression(BaseModel):
        def __init__(self):
            super().__init__()
            self.net = model

        def forward(self, x, target, mode):
            return {"loss": mse_loss(self.net(x), target)}

    wrapped = MMDistributedDataParallel(MODELS.build({"type": name}))
    optimizer = OptimWrapper(sgd(wrapped))

    def step(number):
        return wrapped.train_step(list(batch(number, rank, ranks)), optimizer)["loss"]

    return wrapped, optimizer, step


def main():
    styles = {
        style.__name__.replace("_", "-"): style
        for style in (ddp, zero, fsdp, tp, fsdp_tp, pipeline, mmengine)
    }
    parser = argparse.ArgumentParser()
    parser.add_argument("styles", nargs="+", choices=styles)
    parser.add_argument("--dtype", nargs="+", default=["float64"])
    parser.add_argument("--steps", type=int, default=4)
    args = parser.parse_args()

    dist.init_process_group("gloo")
    rank, ranks = dist.get_rank(), dist.get_world_size()
    for dtype in args.dtype:
        torch.set_default_dtype(getattr(torch, dtype))
        for style in args.styles:
            model, optimizer, step = styles[style](new_model(), rank, ranks)
            ranksim.watch(model, optimizer, prefix=f"{style}/{dtype}/")
            for number in range(1, args.steps + 1):
                loss = step(number)
                if loss is not None:
                    ranksim.record("loss", loss)
                losses = [None] * ranks
                dist.all_gather_object(losses, None if loss is None else loss.item())
                if rank == 0:
                    print(style, dtype, number, *(x for x in losses if x is not None))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
