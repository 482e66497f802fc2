"""No parameter becomes a NaN or an infinity."""

from collections.abc import Iterator

from ..activity.events import NOT_FINITE, PARAMETER, UNSEEN, Entry, State
from .record import Found, Record, at, ranks_text, with_entries

_ADVICE = (
    "Nothing can be learnt from there on. Look for a division by a count that is 0 on one rank, a "
    "buffer read before its wait, or f16 without a loss scaler."
)


def _first_spoilt(states: Iterator[State]) -> tuple[State, Entry] | None:
    """A buffer that is in flight after an update reads as NaN, so the later look decides."""
    watched: list[int] = []
    for state, entries in with_entries(states):
        if state.new_entries:
            parameters = [i for i, entry in enumerate(entries) if entry.kind == PARAMETER]
            watched = [i for i in parameters if not int(entries[i].first) & NOT_FINITE]
        for position in watched:
            found = state.settled[position]
            if found == UNSEEN and state.after:
                found = state.after[position]
            if int(found) & NOT_FINITE:
                return state, entries[position]
    return None


def check(record: Record) -> Iterator[Found]:
    spoilt = [
        (first[0].step, not first[1].has_module, rank, *first)
        for stream in record.streams(State)
        for rank, states in stream.items()
        if (first := _first_spoilt(states))
    ]
    if spoilt:
        step, _, _, state, entry = min(spoilt, key=lambda item: item[:3])
        ranks = [item[2] for item in spoilt if item[0] == step and item[4].name == entry.name]
        what = f"{entry.name} becomes NaN or infinite on {ranks_text(ranks)}"
        yield Found(
            "nan", "warning", f"{what} in the update{at(state.site)}", _ADVICE, step, entry.name
        )
