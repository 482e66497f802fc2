"""Noting what reaches the models in a step: inputs, random draws, the loss, the learning rate."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor
from torch.nn import Dropout, Module
from torch.optim import Optimizer

from ..rank.sources import call_site, is_in_model
from . import prints
from .events import FIRST_STEPS, LATER_STAGE, Draw, Step, Tie
from .log import Writer
from .states import rate_of

_MOST_ROWS, _MOST_DRAWS, _MOST_ITEMS, _DEEPEST_INPUT = 4096, 64, 64, 4


def tensors_in(thing: object, depth: int = _DEEPEST_INPUT) -> Iterator[Tensor]:
    if isinstance(thing, Tensor):
        yield thing
    elif depth and isinstance(thing, list | tuple | Mapping):
        items = thing.values() if isinstance(thing, Mapping) else thing
        for item, _ in zip(items, range(_MOST_ITEMS), strict=False):
            yield from tensors_in(item, depth - 1)


@dataclass
class _Current:
    site: str = ""
    rows: bytes = b""
    inputs: int = 0
    loss: int = 0
    epoch: int = 0
    has_reduced: bool = False
    rate: float = 0.0
    random_state: int = 0
    has_dropout: bool = False
    shapes: list[tuple[int, ...]] = field(default_factory=list)
    draws: list[Any] = field(default_factory=list)


class Steps:
    def __init__(self, log: Writer, rank: int):
        self.current = _Current()
        self.awaits_layer = False
        self._log, self._rank = log, rank
        self._done: tuple[int, _Current] | None = None  # but for further optimizers' updates

    def note_inputs(self, root: Module, arguments: object, step: int) -> bytes:
        """Of a training forward pass. It returns the prints of their rows."""
        now = self.current
        now.site = now.site or call_site()
        tensors = list(tensors_in(arguments))
        if step <= FIRST_STEPS:
            self._note_closely(root, tensors)
        data = [prints.readable(t) for t in tensors if t.ndim and t.grad_fn is None]
        batch = [tensor for tensor in data if tensor is not None]
        if not batch:
            return b""
        count, room = len(batch[0]), _MOST_ROWS - len(now.rows) // 8
        rows = prints.row_prints([t for t in batch if len(t) == count], min(count, room))
        others = [prints.print_of(t) for t in batch if len(t) != count or count > room]
        now.rows += rows
        now.inputs = hash((now.inputs, *others))
        self.awaits_layer = True
        return rows

    def _note_closely(self, root: Module, tensors: list[Tensor]) -> None:
        now = self.current
        if not now.shapes:
            now.random_state = hash(tuple(prints.random_states().values()))
            now.has_dropout = any(
                isinstance(module, Dropout) and module.p and module.training
                for module in root.modules()
            )
            if any(tensor.requires_grad and tensor.is_leaf for tensor in tensors):
                self._log.write(Tie(LATER_STAGE, (self._rank,)))
        if len(now.shapes) < _MOST_ITEMS:
            now.shapes += [tuple(tensor.shape) for tensor in tensors if not tensor.is_nested]

    def note_layer(self, module: Module, arguments: tuple[Any, ...]) -> None:
        """The model may take its own part of the batch, before its first layer."""
        if next(module.children(), None) is None:
            self.awaits_layer = False
            given = [prints.print_of(each) for each in arguments if isinstance(each, Tensor)]
            self.current.inputs = hash((self.current.inputs, *given))

    def note_loss(self, roots: list[Any]) -> None:
        losses = [prints.print_of(root) for root in roots if isinstance(root, Tensor)]
        self.current.loss = hash((self.current.loss, *losses))

    def note_draw(self, function: str, drawn: Tensor) -> None:
        if len(self.current.draws) < _MOST_DRAWS and (values := prints.print_of(drawn)):
            draw = Draw(call_site(), function, tuple(drawn.shape), values, is_in_model())
            self.current.draws.append(tuple(draw))

    def forget_draws_in(self, arguments: object) -> None:
        """Those that an evaluation is fed, as when a generator's samples are looked at."""
        if self.current.draws:
            fed = set(map(prints.print_of, tensors_in(arguments)))
            self.current.draws = [d for d in self.current.draws if Draw._make(d).values not in fed]

    def end_update(self, optimizer: Optimizer, step: int, site: str) -> None:
        if not self._done or self._done[0] != step:
            self.finish()
            self._done, self.current = (step, self.current), _Current()
        done = self._done[1]
        done.site = done.site or site
        done.rate = max([done.rate, *map(rate_of, optimizer.param_groups)])

    def finish(self) -> None:
        if self._done:
            self._log.write(Step(self._done[0], **vars(self._done[1])))
            self._done = None
