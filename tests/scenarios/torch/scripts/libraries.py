"""Trains through libraries that keep their rank in globals: libraries.py NAME...

Rank 0 prints a line for each rank and library, which starts with RESULT.
"""

import os
import sys
from unittest import mock

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.functional import mse_loss
from torch.utils.data import DataLoader


def rows(count):
    return list(torch.randn(count, 4, generator=torch.Generator().manual_seed(1)))


def layers():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 4))


def report(library, model, *facts):
    weights = sum(parameter.double().abs().sum().item() for parameter in model.parameters())
    dist.all_gather_object(everyones := [None] * dist.get_world_size(), (*facts, weights))
    for theirs in everyones if dist.get_rank() == 0 else []:
        print("\nRESULT", library, *theirs, flush=True)


def trainer():
    from transformers import Trainer, TrainingArguments

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.net = layers()

        def forward(self, x, labels):
            return {"loss": mse_loss(self.net(x), labels)}

    data = [{"x": row, "labels": -row} for row in rows(43)]
    options = TrainingArguments(
        "trainer",
        use_cpu=True,
        max_steps=3,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=2,
        learning_rate=0.01,
        logging_steps=1,
        save_steps=3,
        report_to=[],
        disable_tqdm=True,
    )
    job = Trainer(Model(), options, train_dataset=data[:32], eval_dataset=data[32:])
    job.train()
    losses = [entry.get("loss") for entry in job.state.log_history], job.evaluate()["eval_loss"]
    saved = sorted(os.listdir("trainer/checkpoint-3"))
    report("trainer", job.model, options.process_index, *losses, saved)


def accelerate():
    from accelerate import Accelerator

    accelerator, model, losses = Accelerator(cpu=True), layers(), []
    model, optimizer, loader = accelerator.prepare(
        model, torch.optim.SGD(model.parameters(), 0.1), DataLoader(rows(12), 2)
    )
    for batch in loader:
        optimizer.zero_grad()
        accelerator.backward(loss := mse_loss(model(batch), -batch))
        optimizer.step()
        losses += accelerator.gather(loss.detach()).tolist()
    report("accelerate", model, accelerator.process_index, losses)


def runner():
    # The Runner needs OpenCV and Matplotlib only to draw with.
    sys.modules["cv2"] = mock.MagicMock(__spec__=mock.Mock(), __version__="none")
    from mmengine.model import BaseModel, MMDistributedDataParallel
    from mmengine.runner import Runner
    from mmengine.visualization import Visualizer

    class Model(BaseModel):
        def __init__(self):
            super().__init__()
            self.net = layers()

        def forward(self, x, mode):
            return {"loss": mse_loss(self.net(x), -x)}

    # The Runner's own group and wrapper would ask for a GPU.
    if not dist.is_initialized():
        dist.init_process_group("gloo")
    job = Runner(
        MMDistributedDataParallel(Model()),
        "runner",
        train_dataloader={
            "dataset": [{"x": row} for row in rows(12)],
            "batch_size": 2,
            "sampler": {"type": "DefaultSampler"},
            "collate_fn": {"type": "default_collate"},
        },
        optim_wrapper={"optimizer": {"type": "SGD", "lr": 0.1}},
        train_cfg={"by_epoch": True, "max_epochs": 2},
        launcher="pytorch",
        visualizer=mock.MagicMock(Visualizer),
        randomness={"seed": 0},
    )
    job.train()
    dist.barrier()
    losses = job.message_hub.get_scalar("train/loss").data[0].tolist()
    report("runner", job.model, job.rank, losses, os.path.exists("runner/epoch_2.pth"))


def lightning():
    from lightning import LightningModule, Trainer
    from lightning.pytorch.loggers import CSVLogger

    class Model(LightningModule):
        def __init__(self):
            super().__init__()
            self.net = layers()

        def training_step(self, batch):
            self.log("loss", loss := mse_loss(self.net(batch), -batch), sync_dist=True)
            return loss

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    job = Trainer(
        accelerator="cpu",
        devices=2,
        strategy="ddp",
        max_epochs=1,
        logger=CSVLogger(".", "lightning", 0),
        log_every_n_steps=1,
        enable_progress_bar=False,
    )
    job.fit(model := Model(), DataLoader(rows(12), 2))
    dist.barrier()
    with open("lightning/version_0/metrics.csv") as logged:
        report("lightning", model, job.global_rank, logged.read().split())


for name in sys.argv[1:]:
    globals()[name]()
