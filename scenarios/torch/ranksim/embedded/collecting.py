"""The server's own pytest. It collects the caller's tests once more, as a worker of xdist does, and
then each rank runs one of them with its fixtures. ../pytest_plugin.py is the caller's side."""

import atexit
import contextlib
import os
from collections.abc import Generator
from pathlib import Path
from typing import Any, NoReturn

import pytest

from .. import settings
from ..library import BadInput
from ..rank.rank import Rank
from ..rank.sources import is_users_frame
from .jobs import Job, Session, Test
from .server import Server

# The caller selects and reports, and owns the files that these would clear or write.
_OPTIONS: dict[str, Any] = {
    **dict.fromkeys(("keyword", "markexpr"), ""),
    **dict.fromkeys(("basetemp", "deselect", "log_file", "xmlpath", "debug"), None),
    **dict.fromkeys(("cacheclear", "lf", "stepwise", "stepwise_skip", "stepwise_reset"), False),
    **dict.fromkeys(("usepdb", "trace", "pyargs", "distload", "looponfail"), False),
    **{"maxfail": 0, "numprocesses": 0, "dist": "no", "tx": [], "no_cov": True},
}


def _without_pytests_frames(error: BaseException) -> BaseException:
    entry = error.__traceback__
    while entry and not is_users_frame(entry.tb_frame):
        entry = entry.tb_next
    return error.with_traceback(entry or error.__traceback__)


class _Serving:
    def __init__(self, server: Server, session: Session):
        self._server, self._session = server, session
        self._items: dict[tuple[str, str], pytest.Function] = {}
        self._troubles: list[str] = []  # of collecting
        self._test: Test | None = None  # these two are a rank's
        self._ending: BaseException | None = None

    # ---- In the server ----

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, Any, None]:
        vars(config.option).update(_OPTIONS)
        config.option.log_file = os.devnull  # None would mean the configuration's
        yield

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> None:
        session.config.args = self._session.files

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        if isinstance(item, pytest.Function):
            self._items[str(item.path), item.getmodpath()] = item

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._troubles.append(report.longreprtext)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> NoReturn:
        if terminal := session.config.pluginmanager.get_plugin("terminalreporter"):
            terminal.flush()
            session.config.pluginmanager.unregister(terminal)
        self._server.hear_again()
        self._server.serve(self._run_test)

    # ---- On a rank ----

    def _run_test(self, job: Job, _: list[str]) -> tuple[str, str] | None:
        """How it has ended, and why, unless it has passed or failed."""
        assert isinstance(job.body, Test) and Rank.current
        self._test = job.body
        if not (item := self._items.get((job.body.path, job.body.name))):
            why = self._troubles[0][-2000:] if self._troubles else "Give its parameters fixed ids."
            Rank.current.reject(f"{job.body.name} is not there when it is collected again. {why}")
        os.environ["PYTEST_DEBUG_TEMPROOT"] = str(settings.launch_folder())
        for node in item.listchain():  # the caller expects that of the world, and not of each rank
            node.own_markers[:] = [mark for mark in node.own_markers if mark.name != "xfail"]
        item.config.hook.pytest_runtest_protocol(item=item, nextitem=None)
        for kind in (pytest.skip.Exception, pytest.xfail.Exception):
            if isinstance(self._ending, kind):
                return "skip" if kind is pytest.skip.Exception else "xfail", self._ending.msg or ""
        if self._ending:
            raise _without_pytests_frames(self._ending)
        return None

    @pytest.fixture
    def tmp_path(self) -> Path:
        """One for all ranks, as a shared file system is."""
        assert self._test and self._test.tmp_path
        return Path(self._test.tmp_path)

    def _goes_through(self, item: pytest.Item, when: Any, **arguments: object) -> bool:
        hook = getattr(item.ihook, f"pytest_runtest_{when}")
        call = pytest.CallInfo.from_call(lambda: hook(item=item, **arguments), when)
        # It is here that unittest's failures come out, and those of plugins that defer theirs.
        report = item.ihook.pytest_runtest_makereport(item=item, call=call)
        if call.excinfo and call.excinfo.errisinstance(pytest.FixtureLookupError):
            self._ending = LookupError(f"fixture {call.excinfo.value.args[0]!r} not found")
        if call.excinfo and not self._ending:
            self._ending = call.excinfo.value
        self.pytest_runtest_logreport(report)
        return not self._ending

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed and not self._ending:  # as a subtest has
            self._ending = AssertionError(report.longreprtext)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> bool:
        """After a failure the fixtures are torn down only at exit, when the run has its finding,
        since a barrier of theirs would meet the others' next call."""

        def tear_down() -> None:
            with contextlib.suppress(BaseException):
                item.ihook.pytest_runtest_teardown(item=item, nextitem=None)

        atexit.register(tear_down)
        if self._goes_through(item, "setup") and self._goes_through(item, "call"):
            atexit.unregister(tear_down)
            self._goes_through(item, "teardown", nextitem=None)
        return True


def serve_tests(server: Server, session: Session) -> NoReturn:
    os.chdir(session.folder)
    end = session.arguments.index("--") if "--" in session.arguments else len(session.arguments)
    arguments = [*session.arguments[:end], "--capture=no", *session.arguments[end:]]
    server.mute()  # the caller has shown what collecting prints
    status = pytest.main(arguments, [_Serving(server, session)])
    server.refuse(BadInput(f"pytest ends with status {int(status)} when it is started again"))
