#!/usr/bin/env python3
"""Models go from Transformers into `run llama` and back: round_trip.py RANKSIM"""

import importlib.util
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

if not importlib.util.find_spec("transformers"):
    print("skipped: python3 on PATH has no Transformers")
    sys.exit(77)

import torch
import transformers
from safetensors.torch import load_file

TEXT = b"hello wor"
SIZES = {
    "num_hidden_layers": 2,
    "hidden_size": 24,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "intermediate_size": 12,
    "vocab_size": 128,
}
CASES = [
    (transformers.LlamaConfig(**SIZES), "8KB", "--tp 2 --cp 2"),
    (
        transformers.LlamaConfig(**SIZES, tie_word_embeddings=True),
        "1GB",
        "--pp 2 --cp 2 --cp-style ulysses",
    ),
    (transformers.MixtralConfig(**SIZES, num_local_experts=4), "8KB", "--cp 2 --ep 4"),
]


def loss_of(folder: Path) -> float:
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    tokens = torch.tensor(list(TEXT))
    return torch.nn.functional.cross_entropy(model(tokens[None, :-1]).logits[0], tokens[1:]).item()


def check(
    config: transformers.PretrainedConfig, shard_size: str, layout: str, scratch: Path
) -> None:
    """The loss before the first update and after it must be the same in both."""
    model = transformers.AutoModelForCausalLM.from_config(config)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, float(parameter.ndim == 1), 0.3)
    before, after = scratch / "before", scratch / "after"
    model.save_pretrained(before, max_shard_size=shard_size)
    after.mkdir()
    shutil.copy(before / "config.json", after)
    (scratch / "text").write_bytes(TEXT)

    common = f"run llama --load before --text text --ranks 4 --seq 8 --batch 2 --lr 0.01 {layout}"
    for more in "--steps 1 --save after/model.safetensors", "--steps 2 --save two":
        command = [Path(sys.argv[1]).resolve(), *common.split(), *more.split()]
        subprocess.run(command, cwd=scratch, stdout=subprocess.DEVNULL, check=True)
    expected = torch.tensor([loss_of(before), loss_of(after)], dtype=torch.float64)
    torch.testing.assert_close(load_file(scratch / "two")["loss"], expected, rtol=1e-5, atol=0)


transformers.logging.set_verbosity_error()
torch.manual_seed(0)
for case in CASES:
    with tempfile.TemporaryDirectory() as folder:
        check(*case, Path(folder))
