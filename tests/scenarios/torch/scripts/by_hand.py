"""A language model that is sharded by hand, with no DTensor to say how: by_hand.py WAY [BUG]."""

import sys

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn

way, bug = [*sys.argv[1:], ""][:2]
dist.init_process_group("gloo")
rank, ranks = dist.get_rank(), dist.get_world_size()
shards = ranks if way == "tensor" else 1
WIDTH, WORDS, LAYERS = 6, 11, 4


class Reduce(torch.autograd.Function):
    """In one of the two directions."""

    @staticmethod
    def forward(context, x, direction):
        context.direction = direction
        return Reduce.on_way(x, direction == "forward")

    @staticmethod
    def backward(context, gradient):
        return Reduce.on_way(gradient, context.direction == "backward"), None

    @staticmethod
    def on_way(x, reduces):
        x = x.clone()
        if reduces and shards > 1:
            dist.all_reduce(x)
        return x


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate_and_up = nn.Linear(WIDTH, 16 // shards)
        self.down = nn.Linear(8 // shards, WIDTH, bias=False)
        nn.init.zeros_(self.gate_and_up.bias)

    def forward(self, x):
        both = self.gate_and_up(x if bug == "backward" else Reduce.apply(x, "backward"))
        half = both.shape[-1] // 2
        y = self.down(F.silu(both[..., :half]) * both[..., half:])
        return x + (y if bug == "forward" else Reduce.apply(y, "forward"))


class Embedding(nn.Embedding):
    """Its rows are padded to divide evenly."""

    def forward(self, tokens):
        own = tokens - self.num_embeddings * (rank % shards)
        is_here = (own >= 0) & (own < self.num_embeddings)
        return Reduce.apply(super().forward(own * is_here) * is_here[..., None], "forward")


class Stage(nn.Module):
    def __init__(self, first, end):
        super().__init__()
        self.embed = Embedding(-(-WORDS // shards), WIDTH) if first == 0 else nn.Identity()
        self.layers = nn.Sequential(*(Block() for _ in range(first, end)))
        torch.manual_seed(1)  # the head is not sharded, so every rank must draw the same
        self.head = nn.Linear(WIDTH, WORDS) if end == LAYERS else nn.Identity()

    def forward(self, x):
        return self.head(self.layers(self.embed(x)))


def made(first, end):
    torch.manual_seed(10 * first + rank * (way != "zero"))
    return Stage(first, end)


def loss_of(logits, tokens):
    return F.cross_entropy(logits.mT, tokens.roll(1, 1))


def through_stages(stages, count, tokens):
    """Stage i is on rank i % ranks."""
    passed = []
    for i in range(rank, count, ranks):
        x = torch.empty(*tokens.shape, WIDTH) if i else tokens
        if i:
            dist.recv(x, (i - 1) % ranks)
            x.requires_grad_()
        y = stages[i // ranks](x)
        if i < count - 1:
            dist.send(y.detach(), (i + 1) % ranks)
        passed.append((i, x, y))
    for i, x, y in reversed(passed):
        if i == count - 1:
            loss_of(y, tokens).backward()
        else:
            dist.recv(gradient := torch.empty_like(y), (i + 1) % ranks)
            y.backward(gradient / 2 if bug == "halved" and i == 0 else gradient)
        if i:
            dist.send(x.grad, (i - 1) % ranks)


def update_shard(optimizer, master, parameters):
    """ZeRO: each rank has the f32 master of one flat shard."""
    flat = F.pad(torch.cat([p.grad.flatten() for p in parameters]), (0, padding)).float()
    dist.all_reduce(flat)
    master.grad = flat.chunk(ranks)[rank] / (1 if bug == "summed" else ranks)
    optimizer.step()
    dist.all_gather(list(flat.chunk(ranks)), master.detach())
    for p, values in zip(parameters, flat.split([*sizes, padding]), strict=False):
        p.data.copy_(values.view_as(p))
        p.grad = None


cuts = {"uneven": [0, 1, 4], "interleaved": [0, 1, 2, 3, 4]}.get(way) if ranks > 1 else None
cuts = cuts or [0, LAYERS]
count = len(cuts) - 1
stages = [made(*cuts[i : i + 2]) for i in range(rank % count, count, ranks)]
if way == "zero":
    stages[0].bfloat16()
parameters = [p for stage in stages for p in stage.parameters()]
sizes = [p.numel() for p in parameters]
padding = -sum(sizes) % ranks
master = F.pad(nn.utils.parameters_to_vector(parameters), (0, padding)).chunk(ranks)[rank]
master = master.detach().float().clone().requires_grad_()
optimizer = torch.optim.Adam([master] if way == "zero" else parameters, 1e-2)

torch.manual_seed(0)
for tokens in torch.randint(WORDS, (3, 4, 5)):
    tokens = tokens.chunk(ranks)[rank] if way == "zero" else tokens
    optimizer.zero_grad()
    if count > 1:
        through_stages(stages, count, tokens)
    else:
        loss_of(stages[0](tokens), tokens).backward()
    if way == "zero":
        update_shard(optimizer, master, parameters)
    else:
        optimizer.step()
