#!/usr/bin/env python3
"""Files from PyTorch's and NumPy's safetensors writers load in ranksim, and ours load in theirs."""

import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

try:
    import numpy as np
    import safetensors.numpy
    import safetensors.torch
    import torch
except ImportError as missing:
    print(f"skipped: {missing}")
    sys.exit(77)

PROGRAM = os.path.abspath(os.environ["RANKSIM_PROGRAM"])
DTYPES = {"f64": torch.float64, "f32": torch.float32, "bf16": torch.bfloat16, "f16": torch.float16}


class Writers(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.theirs, self.ours = self.folder / "theirs", self.folder / "ours"
        torch.manual_seed(0)

    def ranksim(self, arguments):
        files = ["--load", self.theirs, "--save", self.ours, "--db", self.folder / "db"]
        done = subprocess.run(
            [PROGRAM, "run", *arguments.split(), *files], capture_output=True, text=True
        )
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)

    def view(self, dtype):
        """A reshape does no arithmetic, so what comes back must have the bits that went in."""
        self.ranksim(f"view --shape 4x6 --to 4x2x3 --ranks 2 --dtype {dtype}")

    def assert_identical(self, actual, expected):
        torch.testing.assert_close(actual, expected, rtol=0, atol=0)

    def test_every_float_type_goes_from_pytorch_and_back(self):
        for name, dtype in DTYPES.items():
            with self.subTest(name):
                x, dy = torch.randn(4, 6, dtype=dtype), torch.randn(4, 2, 3, dtype=dtype)
                safetensors.torch.save_file(
                    {"input": x, "output.grad": dy}, self.theirs, metadata={"format": "pt"}
                )
                self.view(name)
                saved = safetensors.torch.load_file(self.ours)
                self.assert_identical(saved["output"], x.view(4, 2, 3))
                self.assert_identical(saved["input.grad"], dy.view(4, 6))

    def test_every_float_type_goes_from_numpy_and_back(self):
        for name, dtype in {"f64": np.float64, "f32": np.float32, "f16": np.float16}.items():
            with self.subTest(name):
                x = np.random.default_rng(0).normal(size=(4, 6)).astype(dtype)
                safetensors.numpy.save_file({"input": x}, self.theirs)
                self.view(name)
                saved = safetensors.numpy.load_file(self.ours)
                np.testing.assert_array_equal(saved["output"], x.reshape(4, 2, 3), strict=True)

    def test_narrower_floats_are_widened(self):
        for dtype in [torch.float8_e4m3fn, torch.float8_e5m2, torch.bfloat16]:
            with self.subTest(dtype):
                x = torch.arange(-12, 12).view(4, 6).to(dtype)
                safetensors.torch.save_file({"input": x}, self.theirs)
                self.view("f32")
                saved = safetensors.torch.load_file(self.ours)
                self.assert_identical(saved["output"], x.float().view(4, 2, 3))

    def test_tokens_of_every_integer_type_give_one_loss(self):
        def loss(tokens):
            safetensors.torch.save_file({"tokens": tokens}, self.theirs)
            self.ranksim("gpt --ranks 1 --steps 1 --batch 1 --seq 4 --layers 1 --hidden 8")
            return safetensors.torch.load_file(self.ours)["loss"].item()

        tokens = torch.tensor([[[3, 1, 4, 127, 5]]])
        expected = loss(tokens)
        self.assertNotEqual(loss(tokens.flip(2)), expected)
        for dtype in [torch.int32, torch.int16, torch.int8, torch.uint8]:
            with self.subTest(dtype):
                self.assertEqual(loss(tokens.to(dtype)), expected)

    def test_a_saved_file_of_mixed_types_loads_and_can_be_written_back(self):
        """The losses are f64, the rest f16. Under another seed, only the file can repeat it."""
        arguments = "conv3d --shape 1x1x3x1x1 --channels 1 --kernel 1 --ranks 3 --dtype f16"
        arguments += " --steps 3 --lr 0 --no-reference"
        x = torch.randn(1, 1, 3, 1, 1).half()
        safetensors.torch.save_file({"input": x}, self.theirs)
        self.ranksim(arguments)
        first = safetensors.torch.load_file(self.ours)
        self.assertEqual((first["loss"].shape, first["loss"].dtype), ((3,), torch.float64))

        arrays = safetensors.numpy.load_file(self.ours)
        safetensors.numpy.save_file({**arrays, "input": x.numpy()}, self.theirs)
        self.ranksim(arguments + " --seed 1")
        second = safetensors.torch.load_file(self.ours)
        self.assert_identical(second["output"], first["output"])


if __name__ == "__main__":
    unittest.main()
