"""Updates do not go on once the learning rate has run down."""

from collections.abc import Iterator

from ..activity.events import Step
from .record import Found, Record, at, ranks_text

_ADVICE = (
    "Those updates change nothing. The schedule is shorter than the run: count it for this world "
    "size, and see whether a library steps it once for each process."
)


def _idle_end(steps: Iterator[Step]) -> tuple[Step, int] | None:
    """The first of the last steps, and how many. A schedule may well end on one 0."""
    has_learnt, first, count = False, None, 0
    for step in steps:
        if step.rate > 0:
            has_learnt, first, count = True, None, 0
        elif has_learnt:
            first, count = first or step, count + 1
    return (first, count) if first and count > 1 else None


def check(record: Record) -> Iterator[Found]:
    ends = {rank: end for rank, steps in record.of_ranks(Step).items() if (end := _idle_end(steps))}
    if ends:
        first, count = next(iter(ends.values()))
        what = f"the learning rate has run down to 0 on {ranks_text(ends)}, and {count} more "
        what += f"steps are made{at(first.site)}"
        yield Found("zero-rate", "warning", what, _ADVICE, first.number)
