"""The commands of `ranksim exec` and of `torchrun --no-python`, which start their own Python."""

import os
import signal
import sys

from .. import settings
from ..library import EXIT_FINDING, EXIT_PASSED, EXIT_USAGE
from . import environment
from .outputs import STDERR, Outputs, shown_descriptors
from .world import Launch


class Commands:
    def __init__(self, launch: Launch, outputs: Outputs | None):
        self._launch = launch
        request = launch.request
        shown = shown_descriptors(request)
        if not outputs:
            self._pids = [self._spawn({}, shown)]
            return
        ranks = request.options["ranks"]
        with open(os.devnull, "wb") as nowhere:
            self._pids = [
                self._spawn(
                    environment.of_rank(request, rank, ranks, launch.folder),
                    shown if rank in outputs.shown else [nowhere.fileno(), STDERR],
                )
                for rank in range(ranks)
            ]

    def _spawn(self, variables: dict[str, str], outputs: list[int]) -> int:
        return self._launch.keeper.spawn(self._launch.request.argv, variables, outputs)

    def have_ended(self) -> bool:
        statuses = self._launch.keeper.statuses(self._pids)
        return None not in statuses or any(statuses)

    def conclude(self, worlds: list[int]) -> int:
        """Says what the runs' own summaries have not. `worlds` are their exit statuses."""
        status = next(filter(None, self._launch.keeper.statuses(self._pids)), 0)
        refusal = settings.refusal_file()
        if status and refusal.exists():
            self._say(refusal.read_text(errors="replace"))
            return EXIT_USAGE
        failed = sum(map(bool, worlds))
        if not worlds:
            self._say("no process joined a process group, so nothing was checked")
        elif len(worlds) > 1 or (failed and status):
            self._say(f"{len(worlds) - failed} of {len(worlds)} runs passed")
        if status and not failed:
            how = f"status {status}" if status > 0 else signal.strsignal(-status)
            self._say(f"FAIL: {self._launch.request.argv[0]} ended with {how}")
        return EXIT_FINDING if status else EXIT_PASSED

    def _say(self, text: str) -> None:
        if self._launch.reports:
            self._launch.reports.remarks.append(text)
        print(f"{self._launch.request.program}: {text}", file=sys.stderr)
