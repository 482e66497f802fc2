"""Running scripts on virtual GPUs. A process that imports this can run no others."""

import textwrap

import warm_start
from harness import Case

warm_start.import_torch_with_gpus()

PRELUDE = """\
import os, sys, ranksim, torch, torch.distributed as dist; from torch import cuda, nn
cuda.set_device(int(os.environ["LOCAL_RANK"])); dist.init_process_group("nccl")
rank, ranks, gpu = dist.get_rank(), dist.get_world_size(), lambda *n: torch.ones(n, device="cuda")
"""


class GpuCase(Case):
    def script(self, body):
        return self.write("job.py", PRELUDE + textwrap.dedent(body).lstrip("\n"))

    def simulate(self, *arguments, **settings):
        return super().simulate("--device=cuda", *arguments, **settings)

    def passes(self, body, *options):
        summary = self.summary("--ranks=2", "--strict", *options, self.script(body))
        self.assertEqual(summary["findings"], [])
