"""--verify on scripts that have no optimizer."""

from verify_harness import VerifyCase, job

EVALUATION = """
from torch.utils.data import DataLoader, DistributedSampler
torch.manual_seed(0)
data, model, totals = torch.randn(11, 4), torch.nn.Linear(4, 3), torch.zeros(2)
with torch.no_grad():
    for x in DataLoader(data, 4, sampler={sampler}):
        totals += torch.tensor([model(x).square().sum().item(), len(x)])
{reduce}
if rank == 0:
    print(f"{{totals[0] / totals[1]:.4f}}")
"""
UNPADDED = "range(rank, len(data), ranks)"

ROW_PARALLEL = """
torch.manual_seed(0)
x, layer = torch.randn(5, 8).chunk(ranks, 1)[rank], torch.nn.Linear(8 // ranks, 3, bias=False)
class Model(torch.nn.Module):
    def forward(self, x):
        y = self.layer(x.chunk(ranks, 1)[rank])
        {inside}
        return y
model, x = Model(), torch.randn(5, 8)
model.layer = layer
layer.weight.data = torch.randn(3, 8).chunk(ranks, 1)[rank].clone()
with torch.no_grad():
    y = model(x)
    {outside}
"""

OPERATOR = """
torch.manual_seed(0)
x = torch.randn(6, 8)
own = x.chunk(ranks, 1)[rank].exp()
total = own.sum(1, keepdim=True)
{reduce}
parts = [torch.empty_like(own) for _ in range(ranks)]
dist.all_gather(parts, own / total)
if rank == 0:
    print((torch.cat(parts, 1) - x.softmax(1)).abs().max())
"""


class Results(VerifyCase):
    def evaluation(self, sampler=UNPADDED, reduce="dist.all_reduce(totals)"):
        return self.script(EVALUATION.format(sampler=sampler, reduce=reduce))

    def test_a_metric_that_counts_the_samplers_padding(self):
        self.assertIn("may be local to a rank", self.assert_passes(self.evaluation()))
        said = self.assert_fails(
            "wrong", self.evaluation("DistributedSampler(data, shuffle=False)")
        )
        self.assertIn("the number read at job.py:12", said)

    def test_a_result_that_may_be_meant_to_be_local(self):
        script = self.evaluation(reduce="")
        self.assertIn("--accept number:job.py:12", self.assert_fails("undecided", script))
        self.assert_passes("--accept=number:job.py:12", script)

    def test_outputs_that_are_reduced_inside_outside_or_never(self):
        reduce = "dist.all_reduce(y)"
        self.assert_passes(self.script(ROW_PARALLEL.format(inside=reduce, outside="")))
        self.assert_passes(self.script(ROW_PARALLEL.format(inside="", outside=reduce)))
        self.assert_fails("drift", self.script(ROW_PARALLEL.format(inside="", outside="")))

    def test_one_operator_with_no_module(self):
        self.assert_passes(self.script(OPERATOR.format(reduce="dist.all_reduce(total)")))
        self.assert_fails("wrong", self.script(OPERATOR.format(reduce="")))

    def test_updates_by_hand(self):
        def by_hand(rate):
            body = job(update=f"for p in net.parameters(): p.data -= {rate} * p.grad")
            body = body.replace("torch.optim.SGD(model.parameters(), 0.1)", "model")
            return self.script(body)

        self.assertIn("steps 1-3", self.assert_passes(by_hand("0.1")))
        self.assert_fails("wrong", by_hand("0.1 * ranks"))

    def test_nothing_to_compare_is_no_pass(self):
        self.assertIn("no optimizer", self.assert_fails("undecided", self.script("dist.barrier()")))
