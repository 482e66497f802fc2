"""`@pytest.mark.ranks`, in real sessions of pytest."""

import importlib.util
import sys
import unittest
from xml.etree import ElementTree

from caller_harness import Caller

TESTS = """\
import os, sys, unittest, pytest, torch, torch.distributed as dist

@pytest.fixture
def pair():
    yield dist.new_group([0, 1])
    dist.barrier()

@pytest.mark.ranks(2)
def test_hang():
    if dist.get_rank():
        dist.barrier()

@pytest.mark.ranks(2)
def test_mismatch():
    if dist.get_rank():
        dist.all_reduce(torch.ones(2))
    else:
        dist.all_reduce(torch.ones(3))

@pytest.mark.ranks(2, 4)
@pytest.mark.parametrize("value", [1.0, 3.0])
def test_sum(value, pair, tmp_path):
    x = torch.tensor(value)
    dist.all_reduce(x)
    assert x == value * dist.get_world_size()
    (tmp_path / str(dist.get_rank())).touch()
    dist.barrier()
    assert len(os.listdir(tmp_path)) == dist.get_world_size()

@pytest.mark.ranks(3)
def test_assert(pair):
    assert [dist.get_rank()] != [2]
    dist.all_reduce(torch.ones(1))

@pytest.mark.ranks(2)
def test_skip():
    pytest.skip("not today")

@pytest.mark.ranks(2)
def test_drift_and_skip():
    import ranksim
    ranksim.record("w", torch.ones(3) * dist.get_rank())
    pytest.skip("too late")

@pytest.mark.ranks(2)
@pytest.mark.xfail(strict=True)
def test_known():
    assert dist.get_rank()

@pytest.mark.ranks(2)
def test_exit():
    sys.exit(0)

@pytest.mark.ranks(2, colour=True)
def test_bad_option():
    pass

@pytest.mark.ranks(2)
class Old(unittest.TestCase):
    def setUp(self):
        self.rank = dist.get_rank()

    def test_unittest(self):
        self.assertEqual(self.rank, 0)

def test_plain():
    assert not dist.is_initialized()

def train(shard=True, reduce=torch.mean):
    torch.manual_seed(0)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for batch in torch.randn(6, 8, 4):
        own = batch.chunk(dist.get_world_size())[dist.get_rank()] if shard else batch
        optimizer.zero_grad()
        reduce(model(own).square()).backward()
        optimizer.step()

@pytest.mark.ranks(2)
def test_warning():
    train(shard=False)

@pytest.mark.ranks(2, strict=True)
def test_strict():
    train(shard=False)

@pytest.mark.ranks(2, verify=True)
@pytest.mark.parametrize("fault", ["none", "sum", "late"])
def test_verify(fault):
    train(reduce=torch.sum if fault == "sum" else torch.mean)
    assert fault != "late"

import atexit, tempfile
SHARED = tempfile.TemporaryDirectory()
atexit.register(SHARED.cleanup)

@pytest.mark.ranks(2, strict=True)
def test_no_rank_removes_the_modules_folder():
    assert os.path.isdir(SHARED.name)
"""

OUTCOMES = {
    "test_hang[2ranks]": r"(?s)failure: .*rank 1: in barrier .* at test_layer.py:11",
    "test_mismatch[2ranks]": r"(?s)failure: .*rank 0: .*test_layer.py:18.*rank 1: .*py:16",
    **{f"test_sum[{n}ranks-{value}]": "passed" for n in (2, 4) for value in (1.0, 3.0)},
    "test_assert[3ranks]": r"(?s)failure: .*rank 2: .*assert \[2\] != \[2\].*test_layer.py:32",
    "test_skip[2ranks]": "skipped: not today",
    "test_drift_and_skip[2ranks]": "failure: .*drift",
    "test_known[2ranks]": "skipped",
    "test_exit[2ranks]": "failure: .*has exited in the middle",
    "test_bad_option[2ranks]": "failure: .*unknown option --colour",
    "test_unittest": r"(?s)failure: .*rank 1: .*1 != 0",
    "test_plain": "passed",
    "test_no_rank_removes_the_modules_folder[2ranks]": "passed",
    "test_warning[2ranks]": "passed",
    "test_strict[2ranks]": "failure: .*same-data",
    "test_verify[2ranks-none]": "passed",
    "test_verify[2ranks-sum]": "failure: .*wrong",
    "test_verify[2ranks-late]": "failure: .*'late' != 'late'",
}


@unittest.skipUnless(importlib.util.find_spec("pytest"), "it needs pytest")
class Plugin(Caller):
    def pytest(self, *arguments):
        self.write("test_layer.py", TESTS)
        command = [sys.executable, "-m", "pytest", "-p", "ranksim.pytest_plugin"]
        result = self.finish(self.start(*command, "--junitxml=out.xml", *arguments), 1)
        outcomes = {}
        for case in ElementTree.parse(self.folder / "out.xml").iter("testcase"):
            said = [f"{each.tag}: {each.get('message')}" for each in case]
            outcomes[case.get("name")] = said[0] if said else "passed"
        return outcomes, result.stdout

    def assert_outcomes(self, outcomes, names):
        self.assertEqual(sorted(outcomes), sorted(names))
        for name in names:
            self.assertRegex(outcomes[name], OUTCOMES[name])

    def test_each_test_has_its_own_world_and_outcome(self):
        outcomes, output = self.pytest("--strict-markers")
        self.assert_outcomes(outcomes, list(OUTCOMES))
        self.assertIn("UserWarning: ranksim: same-data", output)

    @unittest.skipUnless(importlib.util.find_spec("xdist"), "it needs pytest-xdist")
    def test_selected_tests_run_under_xdist(self):
        outcomes, _ = self.pytest("-n", "2", "-k", "4ranks or hang")
        self.assert_outcomes(outcomes, [n for n in OUTCOMES if "4ranks" in n or "hang" in n])

    def test_it_stops_at_the_first_failure_if_asked(self):
        outcomes, _ = self.pytest("-x", "-k", "not hang")
        self.assert_outcomes(outcomes, ["test_mismatch[2ranks]"])
