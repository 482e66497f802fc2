"""The recipe of docs/ci.md, as it is written."""

import re
import shutil
from pathlib import Path

from harness import PROGRAM, ROOT, SCRIPTS, Case


class Recipe(Case):
    def test_it_passes_on_main_and_stops_a_change_that_moves_the_numbers(self):
        recipe = re.findall(r"(?s)```sh\n(.*?)```", (ROOT / "docs/ci.md").read_text())[0]
        job, source = "tests/scenarios/torch/scripts/ddp.py", (SCRIPTS / "ddp.py").read_text()
        self.environment["PATH"] = f"{Path(PROGRAM).parent}:{self.environment['PATH']}"
        self.write(job, source)
        self.finish(self.start("sh", "-c", recipe, TAG="main"), 0)
        self.assertEqual(len(list(self.folder.glob("*.xml"))), 4)

        shutil.move(self.folder / "runs.db", self.folder / "base.db")
        self.write(job, source.replace("lr=", "lr=1.1 * "))
        moved = "set -e; TAG=change; job=" + job + recipe[recipe.index("\n# Has the change") :]
        self.assertIn("DIFFERENT", self.finish(self.start("sh", "-c", moved), 1).stdout)
