"""Findings that the Python side makes, and those that the user says are meant."""

import fnmatch
from typing import NamedTuple

from .library import BadInput
from .messages import Message, printable

_OF_THE_BUS = ("call-site", "order", "timeout", "dropped-nan", "unwatched")
ACCEPTABLE = (
    *("drift", "nan", "same-data", "same-order", "padding", "same-noise", "zero-rate", "file-race"),
    *("placement", "skipped-batch", "restart", "factor", "split", "gradcheck", "number"),
    *_OF_THE_BUS,
)


class Undecided(Exception):
    """Its text says why, and on a second line what to do."""


def finding(kind: str, message: str, severity: str = "error", **where: object) -> Message:
    return {"kind": kind, "severity": severity, "message": printable(message), **where}


def undecided(why: object) -> Message:
    return finding("undecided", f"undecided: {why}")


def unwatched(error: Exception, site: str = "") -> str:
    cause = f"{type(error).__name__}: {error}".partition("\n")[0]
    return (
        f"the everyday checks were not made, since ranksim met {cause}{' at ' * bool(site)}{site}"
    )


def headline(stored: list[Message]) -> str:
    """One line for the findings of a run's JSON, whose worst comes first."""
    if not stored:
        return ""
    kind, line = stored[0]["class"], str(stored[0]["message"]).partition("\n")[0]
    return line if line.startswith(kind) else f"{kind}: {line}"


class Accepted(NamedTuple):
    """--accept KIND[:PATTERN],..."""

    patterns: list[tuple[str, str]]

    @classmethod
    def read(cls, text: str) -> "Accepted":
        patterns = []
        for word in filter(str.strip, text.split(",")):
            kind, _, pattern = word.partition(":")
            kind = kind.strip().lower().replace("_", "-")
            if kind not in ACCEPTABLE:
                raise BadInput(f'--accept takes {", ".join(ACCEPTABLE)}, not "{kind}"')
            patterns.append((kind, pattern.strip()))
        return cls(patterns)

    def applied_to(self, found: Message) -> Message:
        """For a warning that the core library has made."""
        kind = found["kind"]
        if found["severity"] != "warning" or kind not in _OF_THE_BUS:
            return found
        if self.covers(kind, found["message"]):
            return found | {"severity": "note"}
        return found | {"message": f"{found['message']}\nIf it is meant, pass --accept {kind}."}

    def covers(self, kind: str, *subjects: str) -> bool:
        """A pattern may fit any part of a subject, such as a tensor's name or a place."""
        return any(
            own == kind and (not pattern or fnmatch.filter(subjects, f"*{pattern}*"))
            for own, pattern in self.patterns
        )
