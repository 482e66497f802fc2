"""The verdicts of `ranksim torchrun`, through `ranksim.run`."""

from caller_harness import Caller, classes

import ranksim  # isort: skip

CELLS = """\
import os, ranksim, torch, torch.distributed as dist

def train(shards, reduce="mean", saves_optimizer=True, device="cpu"):
    torch.manual_seed(0)
    model = torch.nn.Linear(4, 4).to(device)
    wrapped = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    batches, first = torch.randn(5, 8, 4).to(device), 0
    if os.path.exists("state.pt"):
        first, weights, moments = torch.load("state.pt")
        model.load_state_dict(weights)
        if saves_optimizer:
            optimizer.load_state_dict(moments)
    for step in range(first, 5):
        loss = getattr(wrapped(batches[step].chunk(shards)[dist.get_rank()]).square(), reduce)()
        ranksim.record("loss", loss)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step == 1 and dist.get_rank() == 0:
            torch.save((2, model.state_dict(), optimizer.state_dict()), "state.pt")
        dist.barrier()
    return model.weight
"""


class Options(Caller):
    def setUp(self):
        super().setUp()
        self.train = self.notebook(CELLS)["train"]

    def test_verify_on_virtual_gpus_tells_a_sum_from_a_mean(self):
        for reduce, found in ("mean", []), ("sum", ["wrong"]):
            rest = [reduce, True, "cuda"]
            result = ranksim.run(
                self.train, 2, [2, *rest], device="cuda", verify=True, reference_args=[1, *rest]
            )
            self.assertEqual(classes(result), found, result.summary)
            self.assertEqual(len(result.losses), 4)

    def test_a_restart_finds_the_state_that_is_not_loaded(self):
        for loads, found in (True, []), (False, ["restart"]):
            result = ranksim.run(self.train, 2, [2, "mean"], restart_at=4, restart_args=[loads])
            self.assertEqual(classes(result), found, result.summary)

    def test_everyday_warnings_fail_only_when_strict(self):
        def same_batch():
            import torch

            torch.manual_seed(0)
            model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
            optimizer = torch.optim.SGD(model.parameters(), 0.1)
            for batch in torch.randn(5, 8, 4):
                model(batch).square().mean().backward()
                optimizer.step()

        for options, passed in ({}, True), ({"strict": True}, False):
            result = ranksim.run(same_batch, 2, **options)
            self.assertEqual((classes(result), result.passed), (["same-data"], passed))
        self.assertTrue(ranksim.run(same_batch, 2, strict=True, accept=["same-data"]).passed)
