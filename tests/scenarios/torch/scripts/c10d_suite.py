"""PyTorch's installed c10d suite over gloo on 3 ranks: c10d_suite.py [CASE...]

Prints each case's outcome. Run it once as it is and once under `ranksim exec`.
"""

import gc
import os
import sys
import tempfile
import types
import unittest

folder = tempfile.TemporaryDirectory()
os.environ.update(BACKEND="gloo", WORLD_SIZE="3", OMP_NUM_THREADS="1", TEMP_DIR=folder.name)
# The suite's base class comes from expecttest, which none of its cases uses.
sys.modules["expecttest"] = types.ModuleType("expecttest")
vars(sys.modules["expecttest"]).update(ACCEPT=False, TestCase=unittest.TestCase)


def define_suite():
    import torch._dynamo
    from torch.testing._internal import common_distributed

    # These would start three processes for each case, only to skip it.
    common_distributed.skip_if_no_gpu = unittest.skip("no GPU")
    common_distributed.skip_if_lt_x_gpu = lambda *_, **__: unittest.skip("no GPU")
    from torch.testing._internal.distributed import distributed_test

    class Suite(distributed_test.TestDistBackend, distributed_test.DistributedTest._DistTestBase):
        def setUp(self):
            super().setUp()
            self._start_processes(torch.multiprocessing.get_context("fork").Process)

    return Suite


suite = define_suite()
gc.freeze()
suite.setUpClass()
for name in sys.argv[1:] or unittest.TestLoader().getTestCaseNames(suite):
    suite(name).run(result := unittest.TestResult())
    outcome = "fail" if not result.wasSuccessful() else "skip" if result.skipped else "pass"
    print("\nRESULT", outcome, name, flush=True)
