"""`@pytest.mark.ranks(2, 4)`: a test for each size, whose body and fixtures run on every rank.

pytest loads this into every session, so it imports the rest only for a marked test.
"""

import functools
import shlex
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from .embedded.jobs import Answer, Session

_SIZE = "_ranksim_size"
_SESSION: "pytest.StashKey[Session]" = pytest.StashKey()


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "ranks(*sizes, **options): run the test on ranksim's virtual ranks, once for each size, "
        "with the options of ranksim.run",
    )


def _sizes_of(mark: pytest.Mark) -> tuple[int, ...]:
    if not mark.args or any(type(size) is not int or size < 1 for size in mark.args):
        pytest.fail(f"ranks needs world sizes, as in ranks(2, 4), not {mark.args}", pytrace=False)
    return mark.args


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if mark := metafunc.definition.get_closest_marker("ranks"):
        metafunc.fixturenames.append(_SIZE)
        metafunc.parametrize(_SIZE, _sizes_of(mark), ids=lambda size: f"{size}ranks")


def _marked(items: list[pytest.Item]) -> list[pytest.Function]:
    functions = (item for item in items if isinstance(item, pytest.Function))
    return [item for item in functions if item.get_closest_marker("ranks")]


def pytest_collection_finish(session: pytest.Session) -> None:
    if not (items := _marked(session.items)):
        return
    from .embedded import client
    from .embedded.jobs import Session

    if client.is_in_server:
        return
    started = session.config.invocation_params
    files = list(dict.fromkeys(str(item.path) for item in items))
    session.config.stash[_SESSION] = Session(list(map(str, started.args)), str(started.dir), files)
    session.config.add_cleanup(client.close_servers)
    for item in items:
        # Its fixtures are made on the ranks, but for the folder that those share.
        item.fixturenames = ["tmp_path"] * ("tmp_path" in item.fixturenames)
        item.runtest = functools.partial(_run_on_ranks, item)  # type: ignore[method-assign]


def _options_of(item: pytest.Function) -> dict[str, Any]:
    mark = item.get_closest_marker("ranks")
    assert mark
    if hasattr(item, "callspec") and _SIZE in item.callspec.params:
        return {**mark.kwargs, "ranks": item.callspec.params[_SIZE]}
    if len(_sizes_of(mark)) > 1:
        why = "ranks takes one size on a method of unittest.TestCase, and in pytest.param"
        pytest.fail(why, pytrace=False)
    return {**mark.kwargs, "ranks": mark.args[0]}


def _run_on_ranks(item: pytest.Function) -> None:
    from .embedded import client, running
    from .embedded.jobs import Test

    options, session = _options_of(item), item.config.stash[_SESSION]
    kind = running.kind_of_server(options), id(item.config)
    folder = item.funcargs.get("tmp_path")
    test = Test(str(item.path), item.getmodpath(), str(folder) if folder else None)
    command = shlex.join(["pytest", item.nodeid])

    def run(options: dict[str, Any]) -> "Answer":
        try:
            for name in {"args", "reference_args", "restart_args"} & set(options):
                raise ValueError(f"a test takes no {name}")
            job = running.job_for([item.nodeid], options, test, command, session)
            return client.submit(job, kind)
        except (ValueError, RuntimeError) as error:
            why = f"ranksim: {error}"
        pytest.fail(why, pytrace=False)

    answer = run(options)
    _conclude(answer)
    # These stop after a few updates, and so before the assertions that follow them.
    repeats = ("verify", "gradcheck", "restart_at", "restart_ranks")
    if len(answer.values) < options["ranks"] and not options.get("max_steps"):
        if any(options.get(name) for name in repeats):
            answer = run({name: value for name, value in options.items() if name not in repeats})
            _conclude(answer, warns=False)
        if len(answer.values) < options["ranks"]:
            pytest.fail("a rank has exited in the middle of the test", pytrace=False)


def _is_excused(errors: set[str], ending: str) -> bool:
    """A skip explains what is missing, but not what was wrong before it."""
    return ending != "skip" or errors <= {"empty", "undecided", "unmatched", "unwaited"}


def _conclude(answer: "Answer", warns: bool = True) -> None:
    from .embedded.running import result_of
    from .findings import headline

    result = result_of(answer)
    endings = list(filter(None, result.values))
    errors = {finding["class"] for finding in result.findings if finding["severity"] == "error"}
    all_ended = len(endings) == len(result.values)
    if endings and (result.passed or (all_ended and _is_excused(errors, endings[0][0]))):
        end: Callable[[str], object] = pytest.skip if endings[0][0] == "skip" else pytest.xfail
        end(endings[0][1])
    if not result.passed:
        pytest.fail(f"{headline(result.findings)}\n\n{result.summary}", pytrace=False)
    for finding in result.findings if warns else ():
        if finding["severity"] == "warning":
            warnings.warn(f"ranksim: {finding['class']}: {finding['message']}", stacklevel=1)
