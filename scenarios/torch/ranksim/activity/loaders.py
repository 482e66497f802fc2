"""Noting passes over DataLoaders, and whether each feeds training or an evaluation."""

import array
import collections
import itertools
import numbers
import weakref
from collections.abc import Sized
from typing import Any

from torch.utils.data import (
    DataLoader,
    IterableDataset,
    RandomSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)

from ..rank.sources import call_site
from .clock import Clock
from .events import Epoch, Evaluation
from .log import Writer
from .pooling import Pooling

_ORDER_KEPT = 256
_MOST_EVALUATED = 1 << 20
_MOST_OPEN_PASSES, _DEEPEST_SAMPLER = 16, 5
_SHUFFLING = (RandomSampler, SubsetRandomSampler, WeightedRandomSampler)


def _orderers(loader: DataLoader[Any]) -> list[Any]:
    """What decides the order, from the outermost wrapper in."""
    if isinstance(loader.dataset, IterableDataset):
        return [loader.dataset]
    chain: list[Any] = [loader.sampler if loader.batch_sampler is None else loader.batch_sampler]
    for _ in range(_DEEPEST_SAMPLER):
        fields = getattr(chain[-1], "__dict__", {})
        chain += [fields[name] for name in ("batch_sampler", "sampler") if name in fields][:1]
    return chain


def _shuffling(loader: DataLoader[Any]) -> tuple[bool, int | None]:
    """Whether it says that it shuffles, and for which epoch."""
    orderers = _orderers(loader)
    fields = collections.ChainMap(*(getattr(each, "__dict__", {}) for each in reversed(orderers)))
    if fields.get("shuffle") is False:
        return False, None
    is_shuffled = fields.get("shuffle") is True or any(isinstance(o, _SHUFFLING) for o in orderers)
    return is_shuffled, epoch if isinstance(epoch := fields.get("epoch"), int) else None


class Pass:
    def __init__(self, loader: DataLoader[Any], step: int):
        self.site, self.step = call_site(), step
        self._loader = weakref.ref(loader)  # which is often gone once it has made its iterator
        self.data_set, self.shuffling = loader.dataset, _shuffling(loader)
        self.has_indices = not isinstance(loader.dataset, IterableDataset)
        self.number = 0  # once it has fed training
        self.fetched = self.credited = self.evaluated = self.batch = 0
        self.last_evaluated = 0  # the last batch at which a model ran without training
        self.order: list[int] = []
        self.epoch: Epoch | None = None
        self.pooling: Pooling | None = None

    def follows(self, earlier: "Pass") -> bool:
        loaders = self._loader(), earlier._loader()
        return loaders[0] is loaders[1] and (loaders[0] is not None or self.site == earlier.site)

    def note_indices(self, given: Any) -> None:
        indices = given if isinstance(given, list) else [given]
        self.batch = max(self.batch, len(indices))
        if len(self.order) < (_ORDER_KEPT if self.number else _MOST_EVALUATED):
            if self.has_indices and all(isinstance(i, numbers.Integral) for i in indices[:1]):
                self.order += map(int, indices)
            else:
                self.has_indices = False


class Loaders:
    def __init__(self, log: Writer, clock: Clock):
        self.feeding: tuple[str, int] = ("", 0)  # the training loader's site, and its batches
        self.pooling: Pooling | None = None
        self._log, self._clock = log, clock
        self._of_iterators: weakref.WeakKeyDictionary[Any, Pass] = weakref.WeakKeyDictionary()
        self._open: list[Pass] = []  # the last to be fetched from is last
        self._fetched: collections.Counter[str] = collections.Counter()
        self._epochs, self._evaluations = itertools.count(1), (0, 0)
        self._data_sets: collections.deque[tuple[object, int]] = collections.deque(maxlen=3)
        self._evaluation: Evaluation | None = None

    def begin_pass(self, iterator: object, loader: DataLoader[Any]) -> None:
        self._of_iterators[iterator] = Pass(loader, self._clock.step)

    def note_indices(self, iterator: object, indices: object) -> None:
        if each := self._of_iterators.get(iterator):
            each.note_indices(indices)

    def note_fetch(self, iterator: object, is_end: bool) -> None:
        if each := self._of_iterators.get(iterator):
            (self._note_end if is_end else self._note_batch)(each)

    def _note_batch(self, each: Pass) -> None:
        each.fetched += 1
        if each.fetched == 1:
            for earlier in list(filter(each.follows, self._open)):
                self._close(earlier)
        if self._open[-1:] != [each]:
            self._open = [other for other in self._open if other is not each] + [each]
            for oldest in self._open[:-_MOST_OPEN_PASSES]:
                self._close(oldest)

    def _note_end(self, each: Pass) -> None:
        """A loader that reads ahead has yet to hand over its last batch, so the pass stays open."""
        self._credit(each)
        if each.pooling and each.pooling is self.pooling and not each.number:
            size = len(each.data_set) if isinstance(each.data_set, Sized) else 0
            step, count = self._evaluations
            self._evaluations = (
                self._clock.updates,
                count + 1 if step == self._clock.updates else 1,
            )
            skips = each.evaluated < each.fetched - (each.last_evaluated == each.fetched)
            self._evaluation = Evaluation(
                self._evaluations,
                each.site,
                size,
                each.batch,
                each.order,
                skips,
                *each.pooling.seen,
            )

    # ---- What the batches are for ----

    def note_evaluation(self) -> None:
        """A model has run without training. It may yet be a teacher."""
        if not self._open or (each := self._open[-1]).number or not each.has_indices:
            return
        each.evaluated += each.last_evaluated != each.fetched
        each.last_evaluated = each.fetched
        if not each.pooling:
            self._end_evaluation()
            self.pooling = each.pooling = Pooling(each.order)

    def note_training(self, rows: bytes) -> int:
        """The number of the epoch that these rows are of."""
        is_evaluation = self._evaluation is not None
        if self.pooling:
            evaluated = [each for each in self._open if each.pooling is self.pooling]
            for each in evaluated:
                if is_evaluation or each.evaluated > 1:
                    self._close(each)
            self._end_evaluation()
        if not self._open:
            return 0
        each = self._open[-1]
        if not each.number:
            self._begin_epoch(each)
        self._credit(each)
        self.feeding = (each.site, self._fetched[each.site])
        if not each.has_indices and len(each.order) < _ORDER_KEPT:
            each.order += array.array("Q", rows)
        return each.number

    def _begin_epoch(self, each: Pass) -> None:
        each.number = next(self._epochs)
        known = (number for own, number in self._data_sets if own is each.data_set)
        data_set = next(known, each.number)
        self._data_sets.append((each.data_set, data_set))
        each.epoch = Epoch(each.number, each.step, each.site, data_set, *each.shuffling, [])

    def _credit(self, each: Pass) -> None:
        if each.number:
            self._fetched[each.site] += each.fetched - each.credited
            each.credited = each.fetched

    def _close(self, each: Pass) -> None:
        self._credit(each)
        self._open.remove(each)
        if each.epoch:
            self._log.write(each.epoch._replace(order=each.order[:_ORDER_KEPT]))
            each.epoch = None

    def _end_evaluation(self) -> None:
        if self.pooling:
            self.pooling.close()
        if self._evaluation:
            self._log.write(self._evaluation)
        self.pooling = self._evaluation = None

    def finish(self) -> None:
        self._end_evaluation()
        for each in list(self._open):
            self._close(each)
