"""--restart-at on a job that saves everything, less what it is told to forget."""

import itertools
import random
import sys
import unittest

import numpy as np
from harness import ROOT, SCRIPTS, Case

sys.path.insert(0, str(ROOT / "scenarios/torch"))
from ranksim.restart import sums  # noqa: E402

RESUMING, RESHARDING = SCRIPTS / "resuming.py", SCRIPTS / "resharding.py"


class RestartCase(Case):
    def restart(self, *arguments, status=0):
        summary = self.summary("--ranks=2", "--strict", "--restart-at=5", *arguments, status=status)
        self.assertEqual({path.name for path in self.folder.glob("saved*")}, set())
        return summary

    def assert_names(self, pattern, *arguments, kind="restart"):
        (finding,) = self.restart(*arguments, status=1)["findings"]
        self.assertEqual(finding["class"], kind)
        self.assertRegex(finding["message"], pattern)
        return finding


class Restart(RestartCase):
    def test_a_whole_checkpoint_passes_from_the_step_that_it_holds(self):
        self.assertRegex(self.restart(RESUMING)["note"], "resumed at update 4.*up to update 8")

    def test_the_state_that_is_forgotten_is_named(self):
        for forgotten, pattern in {
            "model": r"0\.weight is not restored",
            "statistics": r"1\.running_mean is not restored on rank 0",
            "optimizer": r"exp_avg of 0\.weight is not restored.*missing",
            "schedule": "learning rate .* at update 6: it is 0.1, and 0.05",
            "scaler": "loss scale is not restored",
            "average": "of the Sequential made at resuming.py",
            "position": "batch is not restored",
            "random": "PyTorch's random state is not restored on rank 1",
            "count": "8 updates where 5 were left",
        }.items():
            with self.subTest(forgotten):
                self.assert_names(pattern, RESUMING, "--forget", forgotten)

    def test_an_average_that_is_made_afresh(self):
        self.assert_names(r"of the Sequential made at resuming.py", RESUMING, "--new-average")

    def test_the_second_start_has_other_default_seeds(self):
        self.assert_names("batch is not restored", RESUMING, "--unseeded=data")
        self.assert_names("from nothing", RESUMING, "--unseeded=all", "--ask", kind="undecided")

    def test_arguments_for_the_second_start_and_accepting(self):
        self.assert_names("from nothing", RESUMING, "--ask", kind="undecided")
        self.restart("--restart-args", "--resume", RESUMING, "--ask")
        self.restart("--accept=restart:random", RESUMING, "--forget=random")

    def test_a_second_start_that_fails(self):
        script = self.script("""
            assert not os.path.exists("saved"), "it is there"
            dist.barrier()
            optimizer = torch.optim.SGD([torch.ones(1)], 0.1)
            for _ in range(6):
                open("saved", "a").close()
                optimizer.step()
        """)
        self.assert_names("second start fails.*it is there", script)

    def test_a_killed_rank_runs_no_exit_handler(self):
        self.assert_names("from nothing", RESUMING, "--save-at-exit", kind="undecided")

    def test_what_cannot_be_decided(self):
        self.assert_names("makes 0 updates", self.script("dist.barrier()"), kind="undecided")
        self.assert_names("two runs from the same files", RESUMING, "--clock", kind="undecided")

    def test_under_exec(self):
        command = ["--", "torchrun", "--nproc-per-node=2", RESUMING, "--forget=optimizer"]
        self.assertIn("exp_avg", self.ranksim("exec", "--restart-at=5", *command, status=1).stderr)

    def test_options_that_do_not_go_together(self):
        for options, cause in [
            (["--restart-ranks=2"], "needs --restart-at"),
            (["--restart-at=3", "--verify"], "cannot go with"),
            (["--restart-at=3", "--max-steps=2"], "before it comes to"),
            (["--restart-at=3", "--restart-args='"], "quotation"),
            (["--restart-at=1"], "from 2"),
        ]:
            self.assert_refused(self.simulate(*options, RESUMING, status=2), cause)


class Resharding(RestartCase):
    def test_a_distributed_checkpoint_on_other_ranks(self):
        for ranks in (1, 3):
            note = self.restart(f"--restart-ranks={ranks}", RESHARDING, "dtensor")["note"]
            self.assertIn("resumed at update 4", note)
        self.assert_names("exp_avg", "--restart-ranks=3", RESHARDING, "dtensor", "no-optimizer")

    def test_a_replica_that_loads_no_optimizer(self):
        options = ["--ranks=1", "--restart-ranks=2", RESUMING, "--forget=on-other-ranks"]
        self.assert_names("exp_avg.* on rank 1: it is missing", *options)

    def test_shards_that_are_made_by_hand(self):
        options = ["--restart-ranks=4", RESHARDING, "by-hand"]
        self.restart(*options)
        self.assert_names("exp_avg of weight", *options, "moments-reversed")
        self.assert_names("weight is not restored", *options, "first-part")
        self.assert_names("places cannot be checked", *options, "reversed", kind="undecided")


class Sums(unittest.TestCase):
    def test_the_shards_sums_make_the_wholes_only_in_their_order(self):
        chance = random.Random(1)
        for _ in range(200):
            shape = [chance.randint(2, 6) for _ in range(chance.randint(1, 4))]
            whole = sums.scrambled(np.arange(1, np.prod(shape) + 1, dtype=np.uint64)).reshape(shape)
            along = chance.randrange(len(shape))
            cuts = sorted(
                chance.sample(range(1, shape[along]), chance.randint(1, shape[along] - 1))
            )
            shards = [sums.shard_of(part, None) for part in np.split(whole, cuts, along)]
            expected = sums.shard_of(whole, None)
            self.assertEqual(sums.total(shard.values for shard in shards), expected.values)
            for order in itertools.islice(itertools.permutations(shards), 6):
                self.assertEqual(
                    sums.joined(order, along) == expected.placed, list(order) == shards
                )
