"""A DTensor's local shape is what its placements give."""

from collections.abc import Iterator

from ..activity.events import Contradiction
from .record import Found, Record, at, ranks_text

_ADVICE = (
    "Whatever trusts the placements, such as full_tensor() or a checkpoint, gets wrong values. "
    "Give from_local the true shape and placements, or redistribute the operator's inputs first."
)


def check(record: Record) -> Iterator[Found]:
    of_ranks = {rank: list(found) for rank, found in record.of_ranks(Contradiction).items()}
    for rank, own in of_ranks.items():
        for each in own:
            ranks = [r for r, theirs in of_ranks.items() if each[:5] in (t[:5] for t in theirs)]
            what = (
                f"{each.operator}{at(each.site)} gives a DTensor that contradicts its placements "
                f"on {ranks_text(ranks)}\n{each.placements} of {list(each.shape)} is "
                f"{list(each.expected)} on rank {rank}, which holds {list(each.local)}."
            )
            yield Found("placement", "error", what, _ADVICE, each.step)
