"""Each mistake is reported with its place, and its correct twin is not."""

from harness import SCRIPTS, Case

SCRIPT = SCRIPTS / "mistakes.py"


def line_marked(comment):
    lines = SCRIPT.read_text().splitlines()
    (number,) = [i + 1 for i, line in enumerate(lines) if line.endswith("# " + comment)]
    return f"mistakes.py:{number}"


# The class of the finding, and what its message must say.
MISTAKES = {
    "skipped_collective": ("hang", line_marked("skipped"), "waiting for rank 1"),
    "opposite_order": ("hang", line_marked("crossed"), "cycle"),
    "f16_against_bf16": ("mismatch", line_marked("dtype"), "bf16"),
    "sum_against_max": ("mismatch", line_marked("operator"), "max"),
    "swapped_all_reduces": ("call-site", line_marked("swapped")),
    "gradients_swapped_in_a_loop": ("call-site", "0.weight.grad", "2.weight.grad"),
    "read_before_wait": ("race", line_marked("posted"), line_marked("early read"), "rank 1"),
    "printed_before_wait": ("race", line_marked("early list")),
    "write_before_wait": ("race", "write before wait", line_marked("early write")),
    "update_before_wait": ("race", "read before wait", line_marked("update")),
    "never_waited": ("unwaited", line_marked("forgotten")),
    "column_reduced": ("check", line_marked("gaps"), "contiguous"),
    "gradient_not_reduced": ("drift", "0.bias.grad"),
}


class Mistakes(Case):
    def test_each_is_reported_with_its_place(self):
        for name, (kind, *texts) in MISTAKES.items():
            with self.subTest(name):
                findings = self.summary("--ranks=2", "--strict", SCRIPT, name, status=1)["findings"]
                message = next(found["message"] for found in findings if found["class"] == kind)
                for text in texts:
                    self.assertIn(text, message)

    def test_the_correct_twins_pass(self):
        summary = self.summary("--ranks=2", "--strict", SCRIPT, "--fixed", "exception", *MISTAKES)
        self.assertEqual((summary["verdict"], summary["findings"]), ("pass", []))

    def test_an_exception_ends_all_ranks_with_its_traceback(self):
        error = self.simulate("--ranks=3", SCRIPT, "exception", status=1).stderr
        self.assertEqual(error.count("Traceback"), 1)
        self.assertIn('[rank1]:     raise KeyError("no such layer")', error)
        self.assertIn(line_marked("raised"), error)
