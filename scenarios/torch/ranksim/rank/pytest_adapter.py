"""For `ranksim torchrun -m pytest`. pytest reports failures at its end, which a rank may never
reach, and on an output that may be hidden. It would also go on after the run has stopped."""

import pytest

from .rank import Rank


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    rank = Rank.current
    if rank and not rank.link.is_open:
        pytest.exit("ranksim has ended the run", returncode=1)
    if rank and report.failed:
        rank.say_aside(f"FAILED {report.nodeid}\n{report.longreprtext}")
