"""A job that saves all of its state after update 3, and resumes if it finds that."""

import argparse
import atexit
import copy
import os
import random
import time

import torch
import torch.distributed as dist
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--forget", help="a part of the state that is not restored")
parser.add_argument("--ask", action="store_true", help="resume only with --resume")
parser.add_argument("--resume", action="store_true")
parser.add_argument("--save-at-exit", action="store_true")
parser.add_argument("--clock", action="store_true", help="seed by the time")
parser.add_argument("--unseeded", choices=["data", "all"])
parser.add_argument("--new-average", action="store_true", help="made from the restored model")
options = parser.parse_args()

dist.init_process_group("gloo")
rank = dist.get_rank()
if options.unseeded != "all":
    torch.manual_seed(time.time_ns() if options.clock else 0)
net = nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Dropout(), nn.Linear(6, 4))
average = copy.deepcopy(net)
batches = torch.randn(12, dist.get_world_size(), 6, 4)[:, rank]
batches += random.random() if options.unseeded else 0
scratch = copy.deepcopy(net)  # overwritten in every step, so it need not be saved
model = nn.parallel.DistributedDataParallel(net)
optimizer = torch.optim.Adam(model.parameters(), 0.1)
schedule = torch.optim.lr_scheduler.StepLR(optimizer, 5, 0.5)
scaler = torch.amp.GradScaler("cpu", growth_interval=2)
torch.manual_seed(1 + rank)
holders = {
    "model": net,
    "optimizer": optimizer,
    "schedule": schedule,
    "scaler": scaler,
    "average": average,
}


def save():
    state = {name: holder.state_dict() for name, holder in holders.items()}
    torch.save(state | {"random": torch.get_rng_state()}, f"saved{rank}.pt")


count = position = 0
if os.path.exists("saved0.pt") and (options.resume or not options.ask):
    saved = torch.load("saved0.pt")
    if options.forget == "statistics":
        saved["model"]["1.running_mean"].zero_()
    forgotten = "optimizer" if options.forget == "on-other-ranks" and rank else options.forget
    for name in holders.keys() - {forgotten}:
        holders[name].load_state_dict(saved[name])
    own = 0 if options.forget in ("random", "on-other-ranks") else rank
    torch.set_rng_state(torch.load(f"saved{own}.pt")["random"])
    count, position = 3 * (options.forget != "count"), 3 * (options.forget != "position")
    average = copy.deepcopy(net) if options.new_average else average
    holders["average"] = average
if options.save_at_exit:
    atexit.register(save)

for step, x in zip(range(count + 1, 9), batches[position:], strict=False):
    optimizer.zero_grad()
    scaler.scale((model(x) - x).square().mean()).backward()
    scaler.step(optimizer)
    scaler.update()
    schedule.step()
    for slow, fast in zip(average.parameters(), net.parameters(), strict=True):
        slow.data.lerp_(fast.data, 0.1)
    scratch.load_state_dict(net.state_dict())
    if step == 3 and not options.save_at_exit:
        save()
dist.destroy_process_group()
