"""Prints casts.txt: a hash of PyTorch's result for each cast that casts.c checks."""

import numpy as np
import torch

TYPES = {
    "f32": torch.float32,
    "bf16": torch.bfloat16,
    "f16": torch.float16,
    "e4m3": torch.float8_e4m3fn,
    "e5m2": torch.float8_e5m2,
}


def every_code(name: str) -> torch.Tensor:
    bits = torch.int16 if TYPES[name].itemsize == 2 else torch.uint8
    return torch.arange(256 ** TYPES[name].itemsize).to(bits).view(TYPES[name])


def f32_ties() -> torch.Tensor:
    """Every f32 whose low 12 bits are 0, which covers all ties, between its two neighbours."""
    bits = (torch.arange(1 << 20) << 12)[:, None] + torch.tensor([-1, 0, 1])
    return bits.flatten().to(torch.int32).view(torch.float32)


def digest(values: torch.Tensor) -> int:
    """The sum of code i times (2i + 1), modulo 2^64, with the code of any NaN taken as 1."""
    width = values.dtype.itemsize
    codes = values.view(torch.uint8).numpy().view(f"<u{width}").astype(np.uint64)
    codes[values.float().isnan().numpy()] = 1
    return int((codes * np.arange(1, 2 * len(codes), 2, dtype=np.uint64)).sum())


def main() -> None:
    for source in TYPES:
        values = f32_ties() if source == "f32" else every_code(source)
        for target, dtype in TYPES.items():
            if target != source:
                print(source, target, f"{digest(values.to(dtype)):016x}")


if __name__ == "__main__":
    main()
