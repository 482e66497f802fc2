"""For tests in which Python asks for the ranks, with this checkout's package and library."""

import contextlib
import io
import os
import sys
from pathlib import Path
from unittest import mock

from harness import PROGRAM, ROOT, Case

PACKAGES = str(ROOT / "scenarios/torch")
sys.path.append(PACKAGES)


class Caller(Case):
    def setUp(self):
        super().setUp()
        built = Path(PROGRAM).parent.glob("scenarios/torch/libranksim-core.*")
        (library,) = filter(Path.is_file, built)
        self.environment |= {"RANKSIM_LIBRARY": str(library), "PYTHONPATH": PACKAGES}
        self.output, self.errors = io.StringIO(), io.StringIO()
        closing = contextlib.ExitStack()
        self.addCleanup(closing.close)
        closing.enter_context(mock.patch.dict(os.environ, self.environment))
        closing.enter_context(contextlib.redirect_stdout(self.output))
        closing.enter_context(contextlib.redirect_stderr(self.errors))
        closing.callback(os.chdir, os.getcwd())
        os.chdir(self.folder)

    def notebook(self, cells):
        """Its names, which no other process could import."""
        names = {"__name__": "__main__"}
        exec(compile(cells, "cell.py", "exec"), names)
        return names


def classes(result):
    return [finding["class"] for finding in result.findings]
