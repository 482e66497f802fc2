"""Training libraries, under torchrun and under their own launchers, beside the real torchrun."""

import importlib.util
import shutil
import sys
import unittest

from harness import SCRIPTS, Case, free_port

SCRIPT = SCRIPTS / "libraries.py"
LIBRARIES = ["trainer", "accelerate", "runner", "lightning"]
PACKAGES = ["transformers", "accelerate", "mmengine", "lightning"]


def results(output, library=""):
    return [line for line in output.splitlines() if line.startswith(f"RESULT {library}")]


@unittest.skipUnless(all(map(importlib.util.find_spec, PACKAGES)), f"needs {PACKAGES}")
class Libraries(Case):
    real = ""

    def setUp(self):
        super().setUp()
        if not self.real:
            Libraries.real = self.real_torchrun(2, SCRIPT, *LIBRARIES)
            self.assertEqual(len(set(results(self.real))), 2 * len(LIBRARIES))
            for saved in "trainer", "runner", "lightning":
                shutil.rmtree(self.folder / saved)

    def assert_launched(self, library, *launcher):
        output = self.ranksim("exec", "--strict", "--", *launcher, SCRIPT, library).stdout
        self.assertEqual(results(output), results(self.real, library))
        self.assertEqual(self.query("SELECT verdict FROM runs"), [("pass",)])

    def test_each_prints_what_it_prints_under_torchrun(self):
        output = self.simulate("--ranks=2", "--strict", SCRIPT, *LIBRARIES).stdout
        self.assertEqual(results(output), results(self.real))

    def test_accelerate_launch(self):
        options = "--multi_gpu", "--num_processes=2", f"--main_process_port={free_port()}"
        self.assert_launched("accelerate", "accelerate", "launch", *options)

    def test_lightnings_own_launcher(self):
        self.assert_launched("lightning", sys.executable)
