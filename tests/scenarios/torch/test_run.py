"""`ranksim.run`, many times in this one interpreter."""

import os
import signal
import threading

from caller_harness import Caller, classes

import ranksim  # isort: skip

CELLS = """\
import dataclasses, enum, functools, typing
import torch, torch.distributed as dist, xml.dom.minidom

@dataclasses.dataclass
class Sizes:
    width: int = 2
    names: list = dataclasses.field(default_factory=list)

class Scale(enum.Enum):
    HALF = 0.5

class Pair(typing.NamedTuple):
    total: float
    factorial: int

class Twice(torch.autograd.Function):
    forward = staticmethod(lambda context, x: 2 * x)
    backward = staticmethod(lambda context, dy: 2 * dy)

class Layer(torch.nn.Module):
    def __init__(self, sizes):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(dataclasses.asdict(sizes)["width"]))

    @property
    def gradient(self):
        Twice.apply(self.weight).sum().backward()
        return self.weight.grad

@functools.cache
def factorial(n):
    return n * factorial(n - 1) if n else 1

def work(sizes, scale):
    xml.dom.minidom.parseString("<a/>")
    gradient = Layer(sizes).gradient * scale.value
    dist.all_reduce(gradient)
    return gradient.tolist(), gradient.sum().item(), factorial(3 + dist.get_rank()), Pair(1, 2)[1]
"""


def sum_of_ranks(factor):
    import torch
    import torch.distributed as dist

    for step in range(3):
        x = torch.tensor([float(dist.get_rank())])
        dist.all_reduce(x)
        ranksim.record("loss", x.item() + step)
    print("said by", dist.get_rank())
    return x * factor + dist.get_rank()


class Run(Caller):
    def test_a_function_gives_each_ranks_value_and_a_stored_run(self):
        result = ranksim.run(sum_of_ranks, ranks=3, args=[10], tag="first")
        self.assertEqual((result.passed, result.verdict, result.findings), (True, "pass", []))
        self.assertEqual([value.item() for value in result.values], [30, 31, 32])
        self.assertEqual(result.losses, [3, 4, 5])
        self.assertEqual(self.output.getvalue(), "said by 0\n")
        self.assertIn(result.summary, self.errors.getvalue())
        stored = self.query("SELECT id, scenario, tag FROM runs")
        self.assertEqual(stored, [(result.run, "sum_of_ranks", "first")])

    def test_a_notebooks_functions_and_classes_reach_the_ranks(self):
        cell = self.notebook(CELLS)
        result = ranksim.run(cell["work"], 2, [cell["Sizes"](3), cell["Scale"].HALF])
        self.assertEqual(result.values, [([2.0] * 3, 6.0, 6, 2), ([2.0] * 3, 6.0, 24, 2)])

    def test_failures_are_results_and_leave_nothing_behind(self):
        dist = self.notebook("import torch.distributed as dist")["dist"]
        hang = ranksim.run(lambda: dist.get_rank() and dist.barrier(), 2)
        self.assertEqual((hang.passed, classes(hang)), (False, ["hang"]))
        self.assertRegex(hang.findings[0]["message"], r"rank 1: in barrier .* test_run.py:\d+")
        self.assertIn("died of signal 6", ranksim.run(os.abort, 1).summary)
        self.assertTrue(ranksim.run(lambda: dist.init_process_group("gloo") or dist.barrier(), 2))

    def test_a_script_gets_its_arguments_and_todays_environment(self):
        script = self.script("print(sys.argv[1:], ranks, os.environ['TODAY'], os.listdir('here'))")
        self.write("here/file", "")
        for day in ("Monday", "Tuesday"):
            os.environ["TODAY"] = day
            self.assertTrue(ranksim.run(self.folder / script, 2, ["--ranks", 7]).passed)
            self.assertIn(f"['--ranks', '7'] 2 {day} ['file']", self.output.getvalue())

    def test_bad_input_raises(self):
        lock = threading.Lock()
        for error, text, target, options in [
            (ValueError, "--ranks needs", print, {"ranks": 0}),
            (ValueError, "unknown option --verfy", print, {"verfy": True}),
            (ValueError, "cannot read absent.py", "absent.py", {}),
            (TypeError, "args must be a list", "job.py", {"args": "--steps 2"}),
            (TypeError, "cannot go to the ranks", lambda: lock, {}),
            (TypeError, "a function or a script", 4, {}),
        ]:
            with self.subTest(text), self.assertRaisesRegex(error, text):
                ranksim.run(target, **options)
        self.assertIn("called by a rank", ranksim.run(lambda: ranksim.run(print), 1).summary)

    def test_an_interrupt_ends_the_ranks_and_the_next_run_works(self):
        def interrupt_and_wait(caller):
            os.kill(caller, signal.SIGINT)
            signal.pause()

        former = signal.signal(signal.SIGINT, signal.default_int_handler)
        self.addCleanup(signal.signal, signal.SIGINT, former)
        with self.assertRaises(KeyboardInterrupt):
            ranksim.run(interrupt_and_wait, 1, [os.getpid()])
        self.assertEqual(ranksim.run(abs, 2, [-1]).values, [1, 1])
        self.assertEqual(self.query("SELECT verdict FROM runs"), [("interrupted",), ("pass",)])
