"""Whatever a script asks to have compared is compared, or the run is no pass."""

from harness import Case

TRAINING = """
mistake = sys.argv[1] if ranks > 1 else None
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.ReLU(), torch.nn.Linear(16, 4))
model.to(torch.bfloat16 if "bf16" in sys.argv else torch.float32)
optimizer = torch.optim.Adam(model.parameters(), lr=0 if mistake == "no-rate" else 1e-2)
if "unwatched" not in sys.argv:
    ranksim.watch(model, optimizer)
for batch in torch.randn(4, 8, 8)[: 1 if mistake == "stops-early" else 4]:
    optimizer.zero_grad()
    with torch.autocast("cpu", enabled="autocast" in sys.argv):
        loss = model(batch.chunk(ranks)[rank].to(model[0].bias.dtype)).float().square().mean()
    if "unwatched" in sys.argv:
        ranksim.record("loss", loss)
    loss.backward()
    for parameter in model.parameters():
        dist.all_reduce(parameter.grad)
        parameter.grad /= ranks
    if mistake != "never-steps":
        optimizer.step()
"""


class Verdicts(Case):
    def judged(self, body, *arguments, status):
        script = self.script(body)
        return self.simulate("--ranks=2", "--reference", script, *arguments, status=status).stderr

    def test_missing_updates_are_wrong(self):
        for mistake in "never-steps", "stops-early":
            self.assertIn(": wrong", self.judged(TRAINING, mistake, status=1))

    def test_an_update_of_zero_is_wrong_in_bf16(self):
        self.assertIn("its update is zero", self.judged(TRAINING, "no-rate", "bf16", status=1))

    def test_right_training_passes_under_autocast(self):
        self.assertIn("16 updates", self.judged(TRAINING, "none", "autocast", status=0))

    def test_a_loss_alone_passes_and_says_what_it_left_out(self):
        self.assertIn("no gradient", self.judged(TRAINING, "none", "unwatched", status=0))

    def test_a_parameter_of_another_name_or_shape_is_not_dropped(self):
        body = """
            name, size = ("part", 4 // ranks) if sys.argv[1] == "shape" else (f"of{ranks}", 4)
            model = torch.nn.ParameterDict({"whole": torch.ones(2), name: torch.ones(size)})
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
            ranksim.watch(model, optimizer)
            (model["whole"].sum() + model[name].sum()).backward()
            optimizer.step()
            """
        self.assertIn("part", self.judged(body, "shape", status=1))
        self.assertRegex(self.judged(body, "name", status=1), "of[12]")

    def test_a_wrapped_optimizer_is_watched_after_its_closure(self):
        body = """
            class Wrapper(torch.optim.Optimizer):
                def __init__(self, optimizer):
                    self.optimizer, self.param_groups = optimizer, optimizer.param_groups

                def step(self, closure):
                    self.optimizer.step(closure)

            def backward(x):
                model(x.chunk(ranks)[rank]).square().mean().backward()

            torch.manual_seed(0)
            model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(3, 1))
            optimizer = Wrapper(torch.optim.SGD(model.parameters(), 0.1))
            ranksim.watch(model, optimizer)
            for step, (first, second) in enumerate(torch.randn(2, 2, 4, 3), 1):
                with model.no_sync():
                    backward(first)
                # At step 2 the gradients are never reduced.
                optimizer.step(lambda: backward(second) if step == 1 else None)
            """
        self.assertRegex(self.judged(body, status=1), r"drift in \w+, step 2\n.*\.grad")

    def test_a_script_that_leaves_at_once_says_that_nothing_was_checked(self):
        script = self.write("job.py", "import sys; sys.exit()")
        self.assertIn("nothing was checked", self.simulate("--ranks=2", script).stderr)
