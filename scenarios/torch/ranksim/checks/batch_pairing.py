"""Replicas reduce gradients together after fetching as many batches as each other."""

from collections.abc import Iterator

from ..activity.events import Join, Reduction
from ..activity.log import side_by_side
from .record import Found, Record, at, ranks_text

_ADVICE = (
    "A rank that skips a backward pass pairs its next with the others' present one, and the last "
    "is left waiting. Let all ranks agree to skip, or run backward on a loss of 0."
)


def _finding(same: dict[int, Reduction], agreed: int) -> Found:
    behind = min(same.values(), key=lambda reduction: reduction.fetched)
    ahead = [rank for rank, reduction in same.items() if reduction.fetched > behind.fetched]
    rank = next(rank for rank, reduction in same.items() if reduction is behind)
    parted = f"batch {behind.fetched}"
    if behind.fetched > agreed + 1:
        parted = f"batch {agreed + 1} or a later one up to {parted}"
    what = (
        f"the ranks part at {parted}: rank {rank} reduces gradients{at(behind.site)} after "
        f"{behind.fetched} batches, and {ranks_text(ahead)} after {same[ahead[0]].fetched}"
    )
    return Found("skipped-batch", "warning", what, _ADVICE, behind.step)


class _Replicas:
    """Ranks that take turns at one loader's batches stay apart, by less than each advances."""

    def __init__(self) -> None:
        self._last: dict[int, Reduction] = {}
        self._agreed = 0

    def add(self, same: dict[int, Reduction]) -> Found | None:
        last, self._last = self._last, same
        if (
            last.keys() != same.keys()
            or len({r.loader for r in (*same.values(), *last.values())}) > 1
        ):
            return None
        before = [reduction.fetched for reduction in last.values()]
        strides = {same[rank].fetched - last[rank].fetched for rank in same}
        agreed, self._agreed = self._agreed, min(before)
        if len(strides) > 1 and len({reduction.fetched for reduction in same.values()}) > 1:
            return _finding(same, min(before))
        return _finding(last, agreed) if 0 < min(strides) <= max(before) - min(before) else None


def _first_parting(record: Record, stream: dict[int, Iterator[Reduction]]) -> Found | None:
    sets = [(ranks, _Replicas()) for ranks in record.roles.data_parallel]
    for reductions in side_by_side(stream):
        for ranks, replicas in sets:
            same = {rank: reductions[rank] for rank in ranks if rank in reductions}
            if len(same) > 1 and (found := replicas.add(same)):
                return found
    return None


def check(record: Record) -> Iterator[Found]:
    if not record.of_ranks(Join):
        partings = (_first_parting(record, stream) for stream in record.streams(Reduction))
        yield from sorted(filter(None, partings), key=lambda found: found.step or 0)
