"""The same script gives the same numbers under ranksim and under torchrun over gloo."""

import importlib.util
from importlib.metadata import version

from harness import SCRIPTS, Case

STYLES = ["ddp", "zero", "fsdp", "tp", "fsdp-tp", "pipeline"]
STYLES += ["mmengine"] if importlib.util.find_spec("mmengine") else []

# In 2.8 gloo's reduce-scatter sums where FSDP2 asks for an average, as it does in f32.
DTYPES = ["float64"] if version("torch").startswith("2.8.") else ["float64", "float32"]


def losses(output, dtype):
    rows = [line.split() for line in output.splitlines()]
    return {(row[0], row[2]): [float(x) for x in row[3:]] for row in rows if row[1] == dtype}


class Gloo(Case):
    def test_every_style_of_training_gives_gloos_losses(self):
        job = [SCRIPTS / "train.py", *STYLES, "--dtype", *DTYPES]
        real = self.real_torchrun(4, *job, forked=True)
        expected = losses(real, "float64")
        self.assertEqual(len(expected), 4 * len(STYLES))

        in_ring_order = losses(self.simulate("--ranks=4", "--strict", *job).stdout, "float64")
        self.assertEqual(in_ring_order.keys(), expected.keys())
        for key, values in expected.items():
            for found, value in zip(in_ring_order[key], values, strict=True):
                self.assertAlmostEqual(found, value, delta=1e-12, msg=key)

        like_gloo = self.simulate("--nproc_per_node=4", "--order=gloo", "--shuffle=1", *job)
        self.assertEqual(like_gloo.stdout, real)

    def test_every_call_gives_gloos_bits(self):
        real = self.real_torchrun(4, SCRIPTS / "calls.py", forked=True)
        self.assertGreater(len(real.splitlines()), 400)
        simulated = self.simulate("--order=gloo", "--strict", "--shuffle=7", SCRIPTS / "calls.py")
        self.assertEqual(simulated.stdout.splitlines(), real.splitlines())

    def test_the_corners_agree_too(self):
        real = self.real_torchrun(3, SCRIPTS / "corners.py", forked=True)
        self.assertIn("RuntimeError", real)
        self.assertEqual(
            self.simulate("--ranks=3", "--strict", SCRIPTS / "corners.py").stdout, real
        )
