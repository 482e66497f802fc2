"""Running the checks, and turning what they find into a run's findings."""

import itertools
from collections.abc import Iterator

from ..activity.events import State, Step
from ..findings import Accepted, finding, unwatched
from ..messages import Message
from . import (
    batch_pairing,
    drift,
    epoch_order,
    file_race,
    not_finite,
    padding,
    placement,
    same_data,
    same_noise,
    zero_rate,
)
from .record import Found, Record

_CHECKS = (
    *(placement, batch_pairing, drift, not_finite, same_data),
    *(epoch_order, same_noise, padding, zero_rate, file_race),
)
_SEVERITIES = ("error", "warning", "note")
_MOST_OF_A_KIND = 10000


def _worded(found: Found, accepted: Accepted) -> Message:
    lines = [found.what, found.advice]
    severity = found.severity
    if severity != "note" and accepted.covers(found.kind, found.what):
        lines, severity = [found.what, "It is accepted."], "note"
    elif severity != "note":
        flag = (
            f"{found.kind}:{found.tensor}"
            if found.tensor and " " not in found.tensor
            else found.kind
        )
        lines.append(f"If it is meant, pass --accept {flag}.")
    where = {"step": found.step or None, "tensor": found.tensor}
    return finding(found.kind, "\n".join(lines), severity, **where)


def _gravest(all_found: Iterator[Found], accepted: Accepted) -> list[Message]:
    """One finding of a kind is enough, since the rest mostly follow from it."""
    worded = (_worded(found, accepted) for found in itertools.islice(all_found, _MOST_OF_A_KIND))
    return sorted(worded, key=lambda each: _SEVERITIES.index(each["severity"]))[:1]


def review(record: Record, accepted: Accepted, earlier: list[Message]) -> tuple[list[Message], str]:
    """All of a run's findings, given those of the bus and the judge; and a line for its summary."""
    known = {each["kind"] for each in earlier if each["severity"] == "error"}
    new: list[Message] = []
    note = ""
    if all(each["kind"] != "unwatched" for each in earlier):
        try:
            new = [each for check in _CHECKS for each in _gravest(check.check(record), accepted)]
            note = _coverage(record)
        except Exception as error:  # the other findings must not be lost with it
            earlier = [*earlier, finding("unwatched", unwatched(error), "warning")]
    new = [each for each in new if each["kind"] not in known]
    return [*map(accepted.applied_to, earlier), *new], note


def _coverage(record: Record) -> str:
    steps = record.of_ranks(Step)
    if not steps or not any(record.streams(State)):
        return ""
    watched = "Watched for everyday mistakes: weights, learning rates and files"
    if record.roles.data_parallel:
        return f"{watched}, and the replicas' data and noise."
    return f"{watched}; no ranks were seen to train one model on shares of the data."
