"""Whether a finding of the judge stands.

A pass needs no trust in the guesses, since a wrong layout does not match to 1e-12. A failure does,
so it stands only once each guess has been ruled out as its cause.
"""

import numpy as np

from ..findings import Undecided
from ..messages import Message, printable
from . import data
from .layout import flattened
from .reference import Reference
from .results import NUMBER, OUTPUT

_SPLIT_ONE_BATCH = "Have the script split one global batch."


def with_cause(reference: Reference, finding: Message, cause: str = "") -> Message:
    """Adds the line that made the tensor's module, too."""
    tensor = finding.get("tensor") or NUMBER
    module = tensor.removesuffix(".grad").removesuffix(".update").rpartition(".")[0]
    site = not tensor.startswith(NUMBER) and reference.alone.sites.get(module)
    owner = f"The module {module}" if module else "The model"
    lines = [finding["message"], cause, site and f"{owner} is made at {site}."]
    return {**finding, "message": printable("\n".join(filter(None, lines)))}


def depends_on_split(reference: Reference) -> bool:
    has_labels = "samples" in reference.how_fed or reference.how_fed == data.OWN
    has_labels |= any("loss" in log.steps[0].feeds for log in reference.parallel)
    has_loss = not np.isnan(data.first_loss(reference.parallel))
    return reference.outputs_agree and has_labels and has_loss and not reference.has_same_loss


def _rule_out_data(reference: Reference, step: int) -> None:
    logs = [*reference.parallel, reference.log]
    if any(earlier.drew for log in logs for earlier in log.steps[:step]) and not (
        reference.has_same_loss and step == 1
    ):
        raise Undecided("the script draws random numbers that cannot be replayed\nTurn them off.")
    with_labels = data.labels_are_data(reference.parallel, reference.alone)
    if reference.how_fed != data.UNCONFIRMED and not all(
        data.were_fed_the_same(reference.parallel, reference.log, i, with_labels)
        for i in range(step)
    ):
        raise Undecided(
            f"one rank could not be fed the ranks' data up to step {step}\n{_SPLIT_ONE_BATCH}"
        )


def _rule_out_host_draws(reference: Reference) -> None:
    """Labels that go into none of PyTorch's losses are not seen, and so not replayed."""
    is_unseen = not reference.log.samples and "loss" not in reference.log.steps[0].feeds
    if is_unseen and data.draw_otherwise_on_host(reference.parallel, reference.log):
        raise Undecided(
            "the outputs agree and the losses do not, but the ranks draw other numbers from Python "
            "or NumPy\nDraw them with PyTorch, or for one global batch."
        )


def _rule_out_frozen(reference: Reference) -> None:
    if data.freeze_otherwise(reference.parallel, reference.log):
        raise Undecided(
            "a frozen model or a buffer has other values on one rank\n"
            "Load it from a file, or give it one seed on all ranks."
        )


def _rule_out_late_beginning(reference: Reference) -> None:
    if not reference.log.begins_late:
        return
    own, given = (flattened(log.first.parameters) for log in (reference.alone, reference.log))
    if not np.array_equal(own, given) or "model" not in reference.log.steps[0].feeds:
        raise Undecided(
            "the forward passes differ, but one rank may not have had the ranks' weights and data: "
            "the script uses a weight before it calls a module\n"
            "Do that inside a module's forward, and call it as model(x)."
        )


def _rule_out_late_gather(reference: Reference, weight: str, step: int | None) -> None:
    for rank, log in enumerate(reference.parallel):
        awaited = {reference.layout.parts[rank, name].whole for name in log.awaited}
        if weight in awaited and step == len(log.steps):
            raise Undecided(
                f"{weight} differs only after the last update, and may be gathered in the next "
                "forward pass\nLet the script make another update."
            )


def _may_be_padding(reference: Reference, parted: list[tuple[str, bool]]) -> bool:
    """A padded vocabulary shows only in the head, and so after every other layer with weights."""
    aliases, padded = reference.alone.aliases, reference.layout.padded
    others = {name.rpartition(".")[0] for name, first in aliases.items() if first not in padded}
    is_vocabulary = len({name.rpartition(".")[0] for name in padded}) <= 2
    return not is_vocabulary or sum(name in others for name in dict(parted)) < 2


def _weigh_forward(reference: Reference, finding: Message) -> Message:
    # A shard of an output never agrees, so they part only after the last that does.
    agreeing = [i for i, (_, agrees) in enumerate(reference.agreement) if agrees]
    parted = reference.agreement[max(agreeing, default=-1) + 1 :]
    first = (parted[0][0] or "the model") if parted else "the loss"
    _rule_out_frozen(reference)
    _rule_out_late_beginning(reference)
    if (padded := reference.layout.padded) and _may_be_padding(reference, parted):
        raise Undecided(
            f"{padded[0]} is padded further in parallel, and the padding takes part\n"
            "Give one rank the same size with --reference-args."
        )
    if reference.layout.guessed and reference.how_fed != data.UNCONFIRMED:
        if reference.agrees_without_layout():
            raise Undecided(
                f"no layout that was tried fits {first}, whose forward pass may be right\n"
                "Make its shards DTensors."
            )
        cause = f"The forward passes differ from {first} on, whatever the layout."
        return with_cause(reference, finding, cause)
    if reference.how_fed != data.OWN:
        raise Undecided(
            f"the forward passes differ from {first} on, which may come of joining the ranks' "
            f"batches\n{_SPLIT_ONE_BATCH}"
        )
    cause = f"The forward passes differ from {first} on, with the same weights and inputs."
    return with_cause(reference, finding, cause)


def _weigh_result(reference: Reference, finding: Message) -> Message:
    if finding["tensor"] == OUTPUT and not reference.outputs_agree:
        return _weigh_forward(reference, finding)
    _rule_out_frozen(reference)
    if reference.how_fed != data.OWN:
        raise Undecided(
            f"{finding['tensor']} differs, which may come of joining the ranks' batches\n"
            f"{_SPLIT_ONE_BATCH}"
        )
    if finding["tensor"] == OUTPUT:
        return with_cause(reference, finding)
    if reference.layout.guessed and not reference.outputs_agree:
        return _weigh_forward(reference, finding)
    cause = "If it is meant to depend on the ranks, pass --accept number."
    return with_cause(reference, finding, cause)


def weigh(reference: Reference, finding: Message) -> Message:
    """The finding with its cause. Raises Undecided."""
    kind, tensor, placed = finding["kind"], finding.get("tensor") or "", reference.layout
    if kind == "undecided":
        return finding
    if placed.blind:
        raise Undecided(
            f"nothing shows which rank holds which part of {placed.blind[0]}\n"
            "Start it from random values."
        )
    _rule_out_late_gather(reference, tensor.removesuffix(".update"), finding.get("step"))
    if kind == "drift" and (reference.has_same_forward or not placed.guessed):
        return with_cause(reference, finding)
    if kind not in ("wrong", "drift"):
        raise Undecided(
            f"some of the ranks' tensors could not be paired: {finding['message']}\n"
            "Compare them with ranksim.record and --reference."
        )
    _rule_out_data(reference, max(finding.get("step") or 1, 1))
    if tensor == OUTPUT or tensor.startswith(NUMBER):
        return _weigh_result(reference, finding)
    if not reference.has_same_forward:
        return _weigh_forward(reference, finding)
    if depends_on_split(reference):
        _rule_out_frozen(reference)
        _rule_out_host_draws(reference)
        cause = (
            "The outputs agree with one rank's, but the loss depends on the split: a mean of "
            "means, or a term that is local to a rank. If that is meant, pass --accept split."
        )
        return with_cause(reference, {**finding, "kind": "split"}, cause)
    if not reference.has_same_loss and reference.how_fed != data.OWN:
        raise Undecided(
            "the outputs agree and the losses do not, but the labels may not have been replayed\n"
            "Load them through a DataLoader."
        )
    cause = ""
    if tensor in reference.buffers.first:
        cause = f"If it is meant to depend on the ranks, pass --accept drift:{tensor}."
    elif reference.common_factor():
        cause = (
            "All gradients have this factor. If it is a convention, as with a summed loss, pass "
            "--accept factor."
        )
    return with_cause(reference, finding, cause)
