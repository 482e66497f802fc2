"""The checks that every script gets: each mistake beside correct code that looks like it."""

import json
import re
import textwrap

from harness import ROOT, Case

START = """
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset
torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 4))
data = torch.randn(48, 4)
sampler = DistributedSampler(data)
loader = DataLoader(data, 6, sampler=sampler)
"""

LOOP = """
model = {model}
optimizer = {optimizer}
{ready}
for epoch in range({epochs}):
    {each_epoch}
    for batch, x in enumerate(loader, 1):
        {before}
        optimizer.zero_grad()
        loss = {loss}
        loss.backward()
        {reduce}
        optimizer.step()
        {after}
"""

BY_HAND = {"model": "net", "reduce": "for p in net.parameters(): dist.all_reduce(p.grad)"}


def job(setup="", end="", **changes):
    parts = {
        "model": "DDP(net)",
        "optimizer": "torch.optim.SGD(model.parameters(), 0.1, 0.9)",
        "epochs": 2,
        "each_epoch": "sampler.set_epoch(epoch)",
        "loss": "(model(x) - x).square().mean()",
        **dict.fromkeys(("ready", "before", "reduce", "after"), ""),
    }
    return START + textwrap.dedent(setup) + LOOP.format(**parts | changes) + textwrap.dedent(end)


class Everyday(Case):
    def findings(self, body, *options, status):
        ranks = ["--ranks=2"] if not any("--ranks" in each for each in options) else []
        summary = self.summary(*ranks, "--strict", *options, self.script(body), status=status)
        return [each for each in summary["findings"] if each["severity"] != "note"]

    def assert_silent(self, body, *options):
        self.assertEqual(self.findings(body, *options, status=0), [])

    def assert_finds(self, kind, pattern, body, *options, severity="warning"):
        found = [f for f in self.findings(body, *options, status=1) if f["class"] == kind]
        self.assertEqual([each["severity"] for each in found], [severity], found)
        self.assertRegex(found[0]["message"], pattern)
        return found[0]


class Drift(Everyday):
    def test_a_bypassed_wrapper_is_a_failure(self):
        body = job(loss="(model.module(x) - x).square().mean()")
        found = self.assert_finds(
            "drift", r"(?s)0\.weight.*job\.py.*\.module", body, severity="error"
        )
        self.assertEqual(found["step"], 1)

    def test_copies_that_only_began_equal_earn_a_warning(self):
        skips = BY_HAND | {
            "reduce": "for p in list(net.parameters())[:-1]: dist.all_reduce(p.grad)"
        }
        self.assert_finds("drift", r"2\.bias.*began equal", job(**skips))
        self.assert_silent(job(**BY_HAND))

    def test_copies_that_share_a_gradient_and_not_a_start(self):
        body = job("torch.manual_seed(rank); net[2].reset_parameters()", **BY_HAND)
        self.assert_finds("drift", r"(?s)2\.weight.*same gradient.*broadcast", body)

    def test_a_parameter_outside_the_wrapper(self):
        body = job(
            "scale = nn.Parameter(torch.ones(()))",
            optimizer="torch.optim.SGD([*model.parameters(), scale], 0.1)",
            loss="(scale * model(x) - x).square().mean()",
        )
        self.assert_finds("drift", "tensor 4 of SGD", body)

    def test_a_scheduler_that_is_fed_a_local_loss_is_named_before_the_weights(self):
        plateau = "schedule = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=0)"
        body = job(ready=plateau, after="schedule.step(loss.item())")
        self.assert_finds("drift", "learning rate", body, severity="error")
        reduced = "loss = loss.detach(); dist.all_reduce(loss); schedule.step(loss.item())"
        self.assert_silent(job(ready=plateau, after=reduced))

    def test_buffers_that_are_meant_to_differ(self):
        counting = """
            net.insert(1, nn.BatchNorm1d(6))
            net.register_buffer("seen", torch.zeros(4))
            net.register_forward_hook(lambda net, x, _: net.seen.add_(x[0].sum(0)) is None or None)
        """
        self.assert_finds("drift", "seen", job(counting), severity="error")
        self.assert_silent(job(counting, model="DDP(net, broadcast_buffers=False)"))
        self.assert_silent(job(counting), "--accept=drift:seen")

    def test_local_sgd_is_no_drift(self):
        average = (
            "for p in net.parameters() if batch % 2 == 0 else (): dist.all_reduce(p.data.div_(2))"
        )
        self.assert_silent(job(model="net", after=average))

    def test_sharded_optimizers_and_weights(self):
        zero = "ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam, lr=0.1)"
        self.assert_silent(job("from torch.distributed.optim import *", optimizer=zero))
        hybrid = """
            from torch.distributed.fsdp import fully_shard
            mesh = dist.init_device_mesh("cpu", (2, 2), mesh_dim_names=("copies", "shards"))
        """
        self.assert_silent(job(hybrid, model="fully_shard(net, mesh=mesh)"), "--ranks=4")

    def test_shards_and_stages_may_begin_equal(self):
        self.assert_silent("""
            from torch import nn
            from torch.distributed.nn.functional import all_reduce
            class Row(nn.Linear):
                def forward(self, x):
                    return all_reduce(super().forward(x.chunk(ranks, 1)[rank]))
            torch.manual_seed(0)
            layer = Row(2, 4, bias=False)
            optimizer = torch.optim.SGD(layer.parameters(), 0.1)
            for x in torch.randn(4, 8, 4):
                (layer(x) - x).square().mean().backward()
                optimizer.step()
        """)
        self.assert_silent("""
            torch.manual_seed(0)
            stage = torch.nn.Linear(4, 4)
            optimizer = torch.optim.SGD(stage.parameters(), 0.1)
            for x in torch.randn(4, 8, 4):
                if rank == 0:
                    y = stage(x)
                    dist.send(y.detach(), 1)
                    dist.recv(x, 1)
                    y.backward(x)
                else:
                    dist.recv(x, 0)
                    stage(x.requires_grad_()).square().mean().backward()
                    dist.send(x.grad, 0)
                optimizer.step()
        """)


class Numbers(Everyday):
    def test_the_first_weight_that_is_not_finite(self):
        body = job(reduce="net[2].bias.grad /= batch != 3")
        self.assertEqual(self.assert_finds("nan", r"2\.bias", body)["step"], 3)

    def test_an_overflow_that_a_scaler_skips(self):
        self.assert_silent(
            START
            + textwrap.dedent("""
            model, scaler = DDP(net), torch.amp.GradScaler("cpu")
            optimizer = torch.optim.SGD(model.parameters(), 0.1)
            for batch, x in enumerate(loader):
                optimizer.zero_grad()
                scaler.scale(model(x).square().mean() / (batch != 1)).backward()
                scaler.step(optimizer)
                scaler.update()
        """)
        )

    def test_updates_after_the_rate_has_run_down(self):
        def decay(steps):
            schedule = f"schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, {steps})"
            return job(ready=schedule, after="schedule.step()")

        self.assertEqual(self.assert_finds("zero-rate", "4 more", decay(4))["step"], 5)
        self.assert_silent(decay(7))

    def test_a_dtensor_whose_shard_has_another_shape(self):
        body = """
            from torch.distributed.tensor import DTensor, Shard
            mesh = dist.init_device_mesh("cpu", (2,))
            DTensor.from_local(torch.ones({rows}, 2), mesh, [Shard(0)], shape=(5, 2), stride=(2, 1))
        """
        self.assert_finds("placement", r"\[3, 2\]", body.format(rows="2 + rank"), severity="error")
        self.assert_silent(body.format(rows="3 - rank"))


class Data(Everyday):
    def test_replicas_that_are_fed_alike(self):
        stream = """
            class Stream(IterableDataset):
                def __iter__(self):
                    return iter(data{share})
            loader = DataLoader(Stream(), 6)
        """
        self.assert_finds("same-data", "same batches", job(stream.format(share="")))
        self.assert_silent(job(stream.format(share="[rank::ranks]")))
        self.assert_finds("same-data", "same batches", job("loader = data.split(6)", **BY_HAND))

    def test_a_call_before_the_forward_pass_does_not_hide_replicas(self):
        counting = job("loader = data.split(6)", before="dist.all_reduce(torch.tensor(len(x)))")
        self.assert_finds("same-data", "same batches", counting)

    def test_the_same_samples_in_another_order(self):
        shuffled = "torch.manual_seed(rank); loader = DataLoader(data, 6, shuffle=True)"
        self.assert_finds("same-data", "same samples", job(shuffled))

    def test_ranks_may_take_parts_of_one_batch_or_overlap_by_chance(self):
        self.assert_silent(job("loader = data.split(12)", before="x = x.chunk(ranks)[rank]"))
        drawn = """
            torch.manual_seed(rank)
            loader = DataLoader(data, 6, sampler=torch.randint(48, (48,)))
        """
        self.assert_silent(job(drawn, epochs=1))

    def test_an_epoch_that_repeats_its_order(self):
        self.assertEqual(
            self.assert_finds("same-order", "set_epoch", job(each_epoch=""))["step"], 5
        )
        self.assert_silent(job("sampler.shuffle = False", each_epoch=""))
        afresh = "loader = DataLoader(data, 6, sampler=DistributedSampler(data))"
        self.assert_finds("same-order", "set_epoch", job(each_epoch=afresh))

    def test_the_same_noise_on_other_inputs(self):
        noisy = {"loss": "(model(x + torch.randn_like(x)) - x).square().mean()"}
        self.assert_finds("same-noise", "randn_like", job(**noisy))
        self.assert_silent(job("torch.manual_seed(rank)", **noisy))
        sliced = "(model(x + torch.randn(12, 4).chunk(2)[rank]) - x).square().mean()"
        self.assert_silent(job(loss=sliced, after="with torch.no_grad(): net(torch.randn(6, 4))"))

    def test_equal_dropout_masks_are_only_a_note(self):
        summary = self.summary(
            "--ranks=2", "--strict", self.script(job("net.append(nn.Dropout())"))
        )
        notes = [(each["class"], each["severity"]) for each in summary["findings"]]
        self.assertEqual(notes, [("same-noise", "note")])

    def test_an_evaluation_that_counts_its_padding(self):
        evaluation = START + textwrap.dedent("""
            data = data[:21]
            with torch.no_grad():
                batches = DataLoader(data, 4, sampler=DistributedSampler(data, shuffle=False))
                scores = torch.cat([net(x).sum(1) for x in batches])
            parts = [torch.empty_like(scores) for _ in range(ranks)]
            dist.all_gather(parts, scores)
            print(torch.stack(parts, 1).flatten(){cut}.mean())
        """)
        self.assert_finds("padding", "22 samples.* of 21", evaluation.format(cut=""))
        self.assert_silent(evaluation.format(cut="[:21]"))
        as_objects = evaluation.partition("parts = ")[0] + textwrap.dedent("""
            dist.all_gather_object(parts := [None] * ranks, scores.tolist())
            print(sum([score for pair in zip(*parts) for score in pair]{cut}))
        """)
        self.assert_finds("padding", "22 samples", as_objects.format(cut=""))
        self.assert_silent(as_objects.format(cut="[:21]"))

    def test_a_batch_that_one_rank_skips(self):
        skipping = job(before="if batch == 2 + rank: continue", epochs=1)
        self.assert_finds("skipped-batch", "batch 2", skipping)
        self.assert_silent(job(before="if batch == 2: continue"))


class Files(Everyday):
    def assert_race(self, pattern, body):
        """It must not depend on who happens to come first."""
        for shuffle in (1, 2):
            self.assert_finds("file-race", pattern, body, f"--shuffle={shuffle}")

    def test_only_the_flow_of_data_orders_a_write_before_a_read(self):
        body = """
            x = torch.ones(1)
            if rank == 0:
                torch.save(x, "x.pt")
            {call}
            if rank == 1:
                torch.load("x.pt")
        """
        self.assert_silent(body.format(call="dist.broadcast(x, 0)"))
        self.assert_race(
            r"writes x\.pt at job\.py:6.*job\.py:9", body.format(call="dist.broadcast(x, 1)")
        )

    def test_every_rank_writes_one_file(self):
        self.assert_race("log.txt", "with open('log.txt', 'w') as file: file.write('a')")

    def test_a_folder_that_is_made_after_a_look(self):
        made = "if ranks and not os.path.exists('out'): os.makedirs('out')"
        self.assert_finds("file-race", "exist_ok", made, "--jobs=1")

    def test_making_the_group_orders_what_came_before(self):
        script = self.write(
            "early.py",
            """
            import os, torch.distributed as dist
            if os.environ["RANK"] == "0":
                open("config", "w").close()
            dist.init_process_group("gloo")
            open("config").close()
        """,
        )
        self.assertEqual(self.summary("--ranks=2", script)["findings"], [])

    def test_the_safe_ways_to_share_a_path(self):
        self.assert_silent("""
            import fcntl, tempfile
            tempfile.NamedTemporaryFile("w", dir=".").close()
            os.makedirs("out/a", exist_ok=True)
            with open("out/a/log", "a") as file:
                file.write("a")
            with open(f"out/{rank}.tmp", "w") as file:
                file.write("a")
            os.replace(f"out/{rank}.tmp", "out/whole")
            with open("lock", "w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                with open("shared", "w") as file:
                    file.write("a")
        """)


class Verdicts(Everyday):
    def test_a_warning_fails_only_a_strict_run_and_can_be_accepted(self):
        script = self.script(job(each_epoch=""))
        self.assertIn("--accept same-order", self.simulate("--ranks=2", script).stderr)
        self.assert_silent(job(each_epoch=""), "--accept", "Same_Order")
        self.assertEqual(
            self.query("SELECT class, severity FROM findings ORDER BY run"),
            [("same-order", "warning"), ("same-order", "note")],
        )

    def test_a_model_that_cannot_be_watched_still_runs_and_that_is_said(self):
        body = job("net[0].named_buffers = lambda **_: 1 / 0", end="print('done')", **BY_HAND)
        self.assert_finds("unwatched", r"ZeroDivisionError.*job\.py", body)
        self.assertIn("done", self.simulate("--ranks=2", "job.py").stdout)

    def test_a_loader_that_cannot_be_watched_still_runs(self):
        unsized = """
            class Rows(list):
                def __len__(self):
                    raise NotImplementedError
            with torch.no_grad():
                for x in DataLoader(Rows(data), 6, sampler=range(12)):
                    net(x)
        """
        self.assert_finds("unwatched", "NotImplementedError", START + textwrap.dedent(unsized))

    def test_a_subclass_of_ddp_that_wraps_its_children(self):
        subclass = """
            class Each(DDP):
                def __init__(self, net):
                    nn.Module.__init__(self)
                    self.module = nn.Sequential(DDP(net[0]), DDP(net[2]))
                def forward(self, x):
                    return self.module(x)
        """
        self.assert_silent(job(subclass, model="Each(net)"))

    def test_the_checks_run_under_exec(self):
        command = ["torchrun", "--nproc-per-node=2", self.script(job(each_epoch=""))]
        said = self.ranksim("exec", "--json", "--strict", "--", *command, status=1).stdout
        self.assertEqual([each["class"] for each in json.loads(said)["findings"]], ["same-order"])

    def test_the_hooks_leave_torchscript_and_device_contexts_working(self):
        self.assert_silent("""
            def noise(x: torch.Tensor):
                return x[:1] + torch.randn_like(x)
            assert torch.jit.script(noise)(torch.ones(2)).shape == (2,)
            with torch.device("meta"):
                assert torch.randn(2).is_meta
        """)

    def test_the_manual_lists_every_class_that_can_be_accepted(self):
        refusal = self.simulate("--accept=what", self.script(""), status=2).stderr
        classes = re.search("takes (.*), not", refusal)[1].split(", ")
        listed = re.findall(r"(?m)^\| `(.*)` †", (ROOT / "docs/findings.md").read_text())
        self.assertEqual(set(classes) - {"number"}, set(listed))
