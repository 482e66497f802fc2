"""Shards that were cut at random are put together again, with nothing to say how they were cut."""

import itertools
import sys
import unittest

import numpy as np
from harness import ROOT

sys.path.insert(0, str(ROOT / "scenarios/torch"))
from ranksim.verify import guessing, layout, logs  # noqa: E402


def log_of(parameters):
    return logs.Log(logs.State(parameters), aliases={name: name for name in parameters})


def shard_of(values, cut, shards, shard):
    if cut == "flat":
        padded = np.append(values.ravel(), np.zeros(-values.size % shards))
        return np.split(padded, shards)[shard]
    return values if cut is None else np.array_split(values, shards, cut)[shard]


class Layouts(unittest.TestCase):
    def test_random_layouts(self):
        draw = np.random.default_rng(0)
        for trial in range(300):
            stages, replicas, shards = draw.integers(1, 4, 3)
            depths = draw.integers(1, 4, stages)
            shapes = {leaf: tuple(draw.integers(4, 8, 2)) for leaf in "abc"}
            cuts = {
                leaf: [None, 0, 1, "flat"][draw.integers(4 if stages == 1 else 3)]
                for leaf in shapes
            }
            whole = {
                f"layers.{layer}.{leaf}": draw.normal(size=shape)
                for layer in range(depths.sum())
                for leaf, shape in shapes.items()
            }
            order = list(itertools.product(range(stages), range(replicas), range(shards)))
            if trial % 2:
                order.sort(key=lambda place: place[1])
            ranks = [
                {
                    f"layers.{own}.{leaf}": shard_of(
                        whole[f"layers.{depths[:stage].sum() + own}.{leaf}"], cut, shards, shard
                    )
                    for own in range(depths[stage])
                    for leaf, cut in cuts.items()
                }
                for stage, _, shard in order
            ]
            single = log_of({name: draw.normal(size=v.shape) for name, v in whole.items()})
            with self.subTest(trial=trial):
                placed = guessing.guess(list(map(log_of, ranks)), single, {})
                self.assertEqual(placed.blind, [])
                np.testing.assert_equal(layout.assemble(placed, ranks), whole)

    def test_a_constant_that_is_whole_goes_with_its_stage(self):
        weights = np.random.default_rng(0).normal(size=(2, 4, 3))
        ranks = [
            log_of({"layers.0.norm": np.ones(3), "layers.0.w": shard})
            for stage in weights
            for shard in 2 * np.split(stage, 2)
        ]
        whole = {
            f"layers.{i}.{n}": v for i in "01" for n, v in [("norm", np.ones(3)), ("w", weights[0])]
        }
        placed = guessing.guess(ranks, log_of(whole), {})
        self.assertEqual(placed.blind, [])
        norms = [placed.parts[rank, "layers.0.norm"].whole for rank in range(8)]
        self.assertEqual(norms, 4 * ["layers.0.norm"] + 4 * ["layers.1.norm"])

    def test_replicas_that_differ_are_not_taken_for_padding(self):
        ranks = [log_of({"w": np.full((4, 2), rank) + np.eye(4, 2)}) for rank in range(4)]
        placed = guessing.guess(ranks, log_of({"w": np.ones((8, 2))}), {})
        self.assertEqual([len(part.held[0]) for part in placed.parts.values()], [4] * 4)
        self.assertEqual(placed.blind, ["w"])
