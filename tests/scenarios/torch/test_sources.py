"""A finding shows the lines that it names, as they were."""

from harness import Case


class Sources(Case):
    def test_lines_outlast_their_files_and_stay_text(self):
        self.write("tools/sums.py", "def add(dist, x):\n    dist.all_reduce(x)  # </script>\n")
        body = """
            from tools import sums
            sums.add(dist, torch.ones(1)) if rank else dist.barrier()
        """
        self.finding(body)
        self.write("tools/sums.py", "changed\n" * 3)
        shown = self.ranksim("show").stdout
        self.assertIn("job.py:5 | sums.add(dist, torch.ones(1)) if rank", shown)
        self.assertIn("sums.py:2 | dist.all_reduce(x)  # </script>\n", shown)
        page = self.ranksim("report", "-o", "-").stdout
        self.assertIn(r'"line":"dist.all_reduce(x)  # \u003c/script>"', page)

    def test_a_place_that_two_files_share_has_no_line(self):
        self.write("a/util.py", "def go(dist):\n    dist.barrier()\n")
        self.write("b/util.py", "def go(dist):\n    dist.all_gather_object([0, 0], 0)\n")
        body = """
            import a.util, b.util
            (a if rank else b).util.go(dist)
        """
        self.assertIn("util.py:2", self.finding(body)[1])
        shown = self.ranksim("show").stdout
        self.assertIn("job.py:5 | ", shown)
        self.assertNotIn("util.py:2 | ", shown)
