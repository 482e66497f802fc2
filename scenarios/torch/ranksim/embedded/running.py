"""`ranksim.run`."""

import os
import pickle
import shlex
import sys
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from . import client, pickling
from .jobs import REFERENCE, RESTARTED, Answer, Call, Job, Session, Test

_OTHER_ARGUMENTS = ("reference_args", "restart_args")
_NOT_FOR_A_CALLER = ("json", "help", "python", "no_python")


@dataclass(frozen=True)
class Result:
    verdict: str  # "pass" or "fail"
    run: int  # its id in the database
    findings: list[dict[str, Any]]  # as in --json
    losses: list[float] = field(repr=False)  # by step
    values: list[Any] = field(repr=False)  # what each rank's function has returned
    summary: str = field(repr=False)  # as the command prints it

    @property
    def passed(self) -> bool:
        return self.verdict == "pass"

    def __bool__(self) -> bool:
        return self.passed


def _flags(options: Mapping[str, Any]) -> list[str]:
    flags = []
    for name, value in options.items():
        if name in _NOT_FOR_A_CALLER:
            raise ValueError(f"{name} is an option only of the command")
        if value is None or value is False:
            continue
        if isinstance(value, list | tuple):
            value = (shlex.join if name in _OTHER_ARGUMENTS else ",".join)(map(str, value))
        flags.append(f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}"))
    return flags


def kind_of_server(options: Mapping[str, Any]) -> Hashable:
    """What must be settled before PyTorch is imported."""
    device = str(options.get("device") or "cpu").lower()
    return device, str(options.get("stub")), bool(options.get("verify")), os.getenv("PYTHONPATH")


def job_for(
    argv: list[str],
    options: Mapping[str, Any],
    body: Call | Test | None = None,
    command: str | None = None,
    session: Session | None = None,
) -> Job:
    arguments = [*_flags(options), *["--module"] * bool(body), "--", *argv]
    if any("\0" in word for word in arguments):
        raise ValueError("an argument or an option has a NUL in it")
    path = list(map(os.path.abspath, sys.path))
    return Job(arguments, body, command, os.getcwd(), client.environment(), path, session)


def result_of(answer: Answer) -> Result:
    """A script may start further worlds. The first that fails stands for all."""
    told = next((run for run in answer.runs if run["summary"]["verdict"] != "pass"), None)
    told = told or answer.runs[-1]
    summary, values = told["summary"], answer.values
    return Result(
        summary["verdict"],
        summary["run"],
        summary["findings"],
        answer.losses,
        [
            pickle.loads(values[rank]) if rank in values else None
            for rank in range(summary["options"]["ranks"])
        ],
        told["text"],
    )


def _listed(name: str, arguments: Iterable[Any]) -> list[Any]:
    if isinstance(arguments, str | bytes) or not isinstance(arguments, Iterable):
        raise TypeError(f"{name} must be a list, not {type(arguments).__name__}")
    return list(arguments)


def _as_stored(argument: object) -> str:
    is_plain = isinstance(argument, int | float | str | None)
    return repr(argument)[:200] if is_plain else type(argument).__name__


def _job_for_function(function: Any, args: list[Any], options: dict[str, Any]) -> Job:
    arguments = {"": args}
    if options.get("reference_args") is not None:
        arguments[REFERENCE] = _listed("reference_args", options["reference_args"])
        options["reference_args"] = [REFERENCE]
    if options.get("restart_args") is not None:
        arguments[RESTARTED] = args + _listed("restart_args", options["restart_args"])
        options["restart_args"] = [RESTARTED]
    name = getattr(function, "__name__", type(function).__name__)
    try:
        call = Call(pickling.dumps((function, arguments)))
    except (pickle.PicklingError, TypeError, AttributeError, RuntimeError) as error:
        raise TypeError(f"{name}, or what it uses, cannot go to the ranks: {error}") from error
    shown = list(map(_as_stored, args))
    keywords = "".join(f", {key}={value!r}" for key, value in options.items() if value is not None)
    command = f"ranksim.run({name}, args=[{', '.join(shown)}]{keywords})"
    return job_for([name, *shown], options, call, command)


def run(
    target: Callable[..., Any] | str | os.PathLike[str],
    ranks: int | None = None,
    args: Iterable[Any] = (),
    **options: Any,
) -> Result:
    """Runs a function or a script on virtual ranks, and stores the run.

    A function is called on each rank as `target(*args)`, with the process group made. `options` are
    those of `ranksim torchrun`, as in `device="cuda"`, `verify=True` or `restart_at=3`. A run that
    fails is a result like any other. Bad input raises ValueError or TypeError.
    """
    options = {"ranks": ranks, **options}
    if callable(target):
        job = _job_for_function(target, _listed("args", args), options)
    elif isinstance(target, str | os.PathLike):
        job = job_for([os.fspath(target), *map(str, _listed("args", args))], options)
    else:
        raise TypeError(f"ranksim.run needs a function or a script, not {type(target).__name__}")
    return result_of(client.submit(job, kind_of_server(options)))
