"""Running --verify, mostly on a small DDP job with a few lines changed."""

import os
import textwrap

from harness import Case

os.environ["PYTORCH_JIT"] = "0"  # as --verify sets it; the harness imports PyTorch before it does

JOB = """
from torch import nn
from torch.nn import functional as F
torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 2))
data = torch.randn(3, 8, 4)
{setup}
model = nn.parallel.DistributedDataParallel(net)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for x in data:
    x = x.chunk(ranks)[rank]
    optimizer.zero_grad()
    loss = {loss}
    loss.backward()
    {before_update}
    {update}
"""


def job(
    setup="", loss="F.mse_loss(model(x), x[:, :2])", before_update="", update="optimizer.step()"
):
    return JOB.format(
        setup=textwrap.dedent(setup), loss=loss, before_update=before_update, update=update
    )


class VerifyCase(Case):
    def verify(self, *arguments, status=0):
        return self.simulate("--ranks=2", "--verify", "--strict", *arguments, status=status).stderr

    def assert_passes(self, *arguments):
        said = self.verify(*arguments)
        self.assertIn("equivalent up to rounding", said)
        return said

    def assert_fails(self, kind, *arguments):
        said = self.verify(*arguments, status=1)
        self.assertRegex(said, rf"(?m)^FAIL  \S+: {kind if kind == 'undecided' else 'wrong'}$")
        self.assertRegex(said, rf"(?m)^{kind}\b")
        return said
