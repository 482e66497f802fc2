"""An evaluation counts no sample twice."""

import collections
from collections.abc import Iterator

from ..activity.events import Evaluation
from ..activity.log import side_by_side
from .record import Found, Record, at, ranks_text
from .source import may_trim_afterwards

_FIX = (
    "Split the data without padding, or cut the gathered results to the data set's length, as "
    "gather_for_metrics does."
)


def _judge(passes: dict[int, Evaluation]) -> Found | None:
    # Ranks that share a model out share their samples too.
    shares = {tuple(each.indices): rank for rank, each in reversed(passes.items())}
    counts = collections.Counter(index for share in shares for index in share)
    first, total = passes[min(passes)], counts.total()
    padding = total - first.size
    if len(counts) != first.size or not 0 < padding < len(shares) * first.batch:
        return None

    pools = {pool for each in passes.values() for pool in each.pools}
    totals = {number for each in passes.values() for number in each.totals}
    cuts = {cut for each in passes.values() for cut in each.cuts}
    is_cut = any(cut <= padding for cut in cuts) or any(p.skips_batches for p in passes.values())
    if not pools or is_cut or (first.size in totals and total not in totals):
        return None
    ranks = [rank for share, rank in shares.items() if any(counts[index] > 1 for index in share)]
    what = (
        f"the evaluation{at(first.site)} takes {total} samples from a data set of {first.size}: "
        f"the sampler pads it, and {ranks_text(ranks)} repeat {padding}"
    )
    lines = (line for each in passes.values() for line in each.lines)
    may_be_cut = "indices" in pools or ("unseen" in pools and any(map(may_trim_afterwards, lines)))
    if may_be_cut and total not in totals:
        advice = f"Whether the script takes them off again could not be seen. {_FIX}"
        return Found("padding", "note", what, advice, first.number[0])
    advice = f"Those count twice, so the metric depends on the number of ranks. {_FIX}"
    return Found("padding", "warning", what, advice, first.number[0])


def check(record: Record) -> Iterator[Found]:
    for passes in side_by_side(record.of_ranks(Evaluation)):
        are_of_one_set = len({(each.site, each.size) for each in passes.values()}) == 1
        if are_of_one_set and (found := _judge(passes)):
            yield found
