"""DeepSpeed's ZeRO-3 empties each parameter, and keeps the rank's flat share of it aside."""

from torch import Tensor


def stored(parameter: Tensor) -> Tensor:
    share: Tensor | None = getattr(parameter, "ds_tensor", None)
    return parameter if share is None else share
