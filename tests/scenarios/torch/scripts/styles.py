"""Correct data-parallel programs in many styles. With --spoil, one gradient is doubled."""

import argparse
import copy

import torch
import torch.distributed as dist
import torch.distributed.nn.functional as differentiable
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

STYLES = {}


def style(function):
    STYLES[function.__name__] = function


def mlp(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 8), nn.GELU(), nn.Linear(8, outputs))


def parallel(model):
    if arguments.spoil and dist.get_world_size() > 1:
        last = [p for p in model.parameters() if p.requires_grad and p.ndim > 1][-1]
        last.register_hook(lambda gradient: 2 * gradient)
    return DistributedDataParallel(model)


def batches(*columns):
    data = TensorDataset(*columns)
    sampler = DistributedSampler(data)
    loader = DataLoader(data, 4, sampler=sampler)
    torch.manual_seed(1 + dist.get_rank())
    for epoch in range(2):
        sampler.set_epoch(epoch)
        yield from loader


def descend(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


@style
def gan():
    generator, critic = parallel(mlp(3, 5)), parallel(mlp(5, 1))
    for_generator = torch.optim.Adam(generator.parameters(), 2e-3, betas=(0.5, 0.999))
    for_critic = torch.optim.Adam(critic.parameters(), 4e-3, betas=(0.5, 0.999))
    loss = nn.BCEWithLogitsLoss()
    for (real,) in batches(torch.randn(96, 5) + 2):
        ones = torch.ones(len(real), 1)
        fake = generator(torch.randn(len(real), 3))
        for_critic.zero_grad()
        loss(critic(real), ones).backward()
        loss(critic(fake.detach()), 0 * ones).backward()
        for_critic.step()
        descend(for_generator, loss(critic(fake), ones))


class Adapted(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.base = nn.Linear(inputs, outputs).requires_grad_(False)
        self.down = nn.Parameter(torch.randn(2, inputs) / 2)
        self.up = nn.Parameter(torch.zeros(outputs, 2))

    def forward(self, x):
        return self.base(x) + F.dropout(x, 0.05) @ self.down.T @ self.up.T


@style
def lora():
    embed = nn.Embedding(12, 8).requires_grad_(False)
    model = parallel(nn.Sequential(embed, Adapted(8, 8), nn.SiLU(), Adapted(8, 12)))
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], 1e-2)
    for (tokens,) in batches(torch.randint(12, (96, 6))):
        descend(optimizer, F.cross_entropy(model(tokens[:, :-1]).mT, tokens[:, 1:]))


@style
def distillation():
    teacher, student = mlp(5, 4).eval(), parallel(mlp(5, 4))
    optimizer = torch.optim.SGD(student.parameters(), 0.1, momentum=0.9, nesterov=True)
    for x, y in batches(torch.randn(96, 5), torch.randint(4, (96,))):
        with torch.no_grad():
            soft = (teacher(x) / 2).softmax(-1)
        logits = student(x)
        gap = F.kl_div((logits / 2).log_softmax(-1), soft, reduction="batchmean")
        descend(optimizer, 4 * gap + F.cross_entropy(logits, y, label_smoothing=0.1))


class Denoiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.time, self.norm = nn.Embedding(10, 4), nn.GroupNorm(2, 4)
        self.first, self.last = nn.Conv2d(1, 4, 3, padding=1), nn.Conv2d(4, 1, 3, padding=1)

    def forward(self, x, t):
        return self.last(F.silu(self.norm(self.first(x) + self.time(t)[..., None, None])))


@style
def diffusion():
    model = parallel(Denoiser())
    average = copy.deepcopy(model.module).requires_grad_(False)
    kept = (1 - torch.linspace(0.01, 0.3, 10)).cumprod(0)
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)
    for (image,) in batches(torch.rand(96, 1, 4, 4)):
        t, noise = torch.randint(10, (len(image),)), torch.randn_like(image)
        share = kept[t].view(-1, 1, 1, 1)
        noisy = share.sqrt() * image + (1 - share).sqrt() * noise
        descend(optimizer, F.mse_loss(model(noisy, t), noise))
        for slow, fast in zip(average.parameters(), model.parameters(), strict=True):
            slow.lerp_(fast.detach(), 0.01)


@style
def ranking():
    model = parallel(mlp(5, 1))
    optimizer = torch.optim.Adagrad(model.parameters(), 0.05)
    for better, worse in batches(torch.randn(96, 5) + 1, torch.randn(96, 5)):
        high, low = model(torch.cat([better, worse])).squeeze(1).chunk(2)
        descend(optimizer, F.margin_ranking_loss(high, low, torch.ones_like(high), margin=1))


@style
def contrastive():
    model = parallel(mlp(5, 4))
    optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
    for (x,) in batches(torch.randn(96, 5)):
        left, right = (F.normalize(model(x + 0.2 * torch.randn_like(x))) for _ in range(2))
        keys = torch.cat(differentiable.all_gather(right))
        own = torch.arange(len(x)) + dist.get_rank() * len(x)
        descend(optimizer, F.cross_entropy(5 * left @ keys.T, own))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(9, 6), nn.Linear(6, 9)
        self.lstm = nn.LSTM(6, 6, 2, dropout=0.2)

    def forward(self, tokens, state):
        x, state = self.lstm(self.embed(tokens), state)
        return self.head(x), state


@style
def recurrent():
    model, state = parallel(Recurrent()), None
    optimizer = torch.optim.RMSprop(model.parameters(), 1e-2)
    text = torch.randint(9, (41, 8)).chunk(dist.get_world_size(), 1)[dist.get_rank()]
    torch.manual_seed(1 + dist.get_rank())
    for start in range(0, 40, 5):
        logits, state = model(text[start : start + 5], state)
        state = tuple(part.detach() for part in state)
        optimizer.zero_grad()
        F.cross_entropy(logits.flatten(0, 1), text[start + 1 : start + 6].flatten()).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.25)
        optimizer.step()


class Autoencoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode, self.decode = mlp(5, 4), mlp(2, 5)

    def forward(self, x):
        mean, spread = self.encode(x).chunk(2, -1)
        posterior = torch.distributions.Normal(mean, spread.exp())
        return self.decode(posterior.rsample()), posterior


@style
def variational():
    model = parallel(Autoencoder())
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    for (x,) in batches(torch.randn(96, 5)):
        rebuilt, posterior = model(x)
        gap = torch.distributions.kl_divergence(posterior, torch.distributions.Normal(0.0, 1.0))
        descend(optimizer, ((rebuilt - x).square().sum(1) + gap.sum(1)).mean())


@style
def policy_gradient():
    policy = parallel(mlp(3, 3))
    optimizer = torch.optim.Adam(policy.parameters(), 1e-2)
    torch.manual_seed(1 + dist.get_rank())
    for _ in range(8):
        states = torch.randn(6, 3)
        choices = torch.distributions.Categorical(logits=policy(states))
        actions = choices.sample()
        reward = states.gather(1, actions[:, None]).squeeze(1)
        descend(optimizer, -(choices.log_prob(actions) * reward + 0.01 * choices.entropy()).mean())


@style
def sharpness_aware():
    model = parallel(
        nn.Sequential(nn.utils.parametrizations.spectral_norm(nn.Linear(5, 6)), mlp(6, 3))
    )
    optimizer = torch.optim.SGD(model.parameters(), 0.1, weight_decay=1e-3)
    for x, y in batches(torch.randn(96, 5), torch.randint(3, (96,))):
        optimizer.zero_grad()
        F.cross_entropy(model(x), y).backward()
        norm = nn.utils.get_total_norm([p.grad for p in model.parameters()])
        climbs = {p: 0.05 * p.grad / norm for p in model.parameters()}
        for p, climb in climbs.items():
            p.data += climb
        optimizer.zero_grad()
        F.cross_entropy(model(x), y).backward()
        for p, climb in climbs.items():
            p.data -= climb
        optimizer.step()


parser = argparse.ArgumentParser()
parser.add_argument("style", choices=STYLES)
parser.add_argument("--spoil", action="store_true")
arguments = parser.parse_args()
dist.init_process_group("gloo")
torch.manual_seed(0)
STYLES[arguments.style]()
dist.destroy_process_group()
