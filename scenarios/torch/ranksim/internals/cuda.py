"""What a CUDA build has in torch._C. With these, torch.cuda and torch.accelerator run as they are.

It is imported in the middle of PyTorch's own import, before torch.cuda.
"""

from __future__ import annotations

import collections
import ctypes
import dataclasses
import functools
import importlib
import types
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..device import limits, native, node
from ..importing import after_import

_C: Any = torch._C
_CUDA = 1  # as a type of device
_KERNEL_REGISTRY = "torch._native.registry"
_MEMORY_BYTES = 80 << 30
_COUNTED_BYTES = ("allocated_bytes", "reserved_bytes", "active_bytes", "requested_bytes")
_UNCOUNTED = ("allocation", "segment", "active", "inactive_split", "inactive_split_bytes")
_IDLE_FUNCTIONS = (
    *("emptyCache", "sleep", "ipc_collect", "resetAccumulatedMemoryStats", "setMemoryFraction"),
    *("clearCublasWorkspaces", "set_sync_debug_mode", "attach_out_of_memory_observer"),
    *("record_memory_history", "record_memory_history_legacy", "hostEmptyCache"),
    *("resetPeakHostMemoryStats", "cudaCachingAllocator_set_allocator_settings"),
)

_libraries: list[object] = []  # kernels go with their library
before_device_synchronize: list[Callable[[], None]] = []


class _Stream(torch._C.Stream):
    def __new__(cls, priority: int = 0, **ids: int) -> _Stream:
        torch.cuda.init()  # type: ignore[no-untyped-call]
        base: Any = super()
        stream: _Stream = (
            base.__new__(cls, **ids) if ids else base.__new__(cls, "cuda", priority=priority)
        )
        return stream

    @property
    def cuda_stream(self) -> int:
        return self.stream_id

    @property
    def priority(self) -> int:
        return -1 if 32 < self.stream_id <= 64 else 0

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, -3


class _Event(torch._C.Event):
    _is_timed = False

    def __new__(cls, external: bool = False, **options: bool) -> _Event:
        base: Any = super()
        event: _Event = base.__new__(cls, "cuda", **options)
        event._is_timed = options.get("enable_timing", False)
        return event

    @property
    def cuda_event(self) -> int:
        return id(self)

    def elapsed_time(self, other: Any) -> float:
        """A run has no clock, and programs divide by this."""
        if not (self._is_timed and other._is_timed):
            raise ValueError("Both events must be created with argument 'enable_timing=True'.")
        return 1.0


@dataclasses.dataclass
class _Properties:
    uuid: str
    name: str = "NVIDIA A100 (virtual)"  # programs look their peak speed up by it
    major: int = 8
    minor: int = 0
    total_memory: int = _MEMORY_BYTES
    multi_processor_count: int = 108
    max_threads_per_multi_processor: int = 2048
    regs_per_multiprocessor: int = 65536
    shared_memory_per_block: int = 48 << 10
    L2_cache_size: int = 40 << 20
    warp_size: int = 32
    is_integrated: int = 0
    is_multi_gpu_board: int = 0


def _device_count() -> int:
    native.functions["set_device_count"](count := len(node.visible_gpus()))
    return count


def _start() -> None:
    if not _device_count():
        raise RuntimeError("No CUDA GPUs are available")
    node.start()
    generators = [torch.Generator(f"cuda:{index}") for index in range(_device_count())]
    for index, generator in enumerate(generators):
        generator.manual_seed(node.first_seed << 8 | index)
        native.functions["set_default_generator"](generator._cdata)  # type: ignore[attr-defined]
    module: Any = torch.cuda
    module.default_generators = tuple(generators)
    module._get_device_properties = lambda index: _Properties(node.name_of_gpu(index))


def _started(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any) -> Any:
        torch.cuda.init()  # type: ignore[no-untyped-call]
        return function(*args)

    return call


def _current_stream(index: int) -> tuple[int, int, int]:
    stream = _C._accelerator_getStream(index)
    return stream.stream_id, stream.device_index, stream.device_type


def memory_figures(index: int, resets_peak: bool = False) -> Sequence[int]:
    """The bytes in use, their peak, and the highest they have been."""
    figures = (ctypes.c_int64 * 3)()
    native.functions["memory"](index, resets_peak, figures)
    return list(figures)


def _memory_statistics(index: int) -> dict[str, Any]:
    def by_pool(current: int, peak: int) -> dict[str, Any]:
        figures = {"current": current, "peak": peak, "allocated": current, "freed": 0}
        return {"all": figures, "large_pool": figures, "small_pool": dict.fromkeys(figures, 0)}

    current, peak, _ = memory_figures(index)
    return {
        **dict.fromkeys(_COUNTED_BYTES, by_pool(current, peak)),
        **dict.fromkeys(_UNCOUNTED, by_pool(0, 0)),
        **dict.fromkeys(["oversize_allocations", "oversize_segments"], by_pool(0, 0)["all"]),
        **dict.fromkeys(
            ["num_alloc_retries", "num_ooms", "num_device_alloc", "num_device_free"], 0
        ),
    }


def _nothing(*args: object, **kwargs: object) -> None:
    pass


def _functions() -> dict[str, Callable[..., Any]]:
    return {
        "init": _start,
        "getDeviceCount": _device_count,
        "getDevice": native.functions["current_device"],
        "setDevice": _started(_C._accelerator_setDeviceIndex),
        "exchangeDevice": _exchange_device,
        "maybeExchangeDevice": _exchange_device,
        "getCurrentStream": _current_stream,
        "getCurrentRawStream": lambda index: _current_stream(index)[0],
        "getDefaultStream": lambda index: (0, index, _CUDA),
        "setStream": lambda **ids: _C._accelerator_setStream(_C.Stream(**ids)),
        "synchronize": lambda: _C._accelerator_synchronizeDevice(torch.cuda.current_device()),
        "memoryStats": _memory_statistics,
        "resetPeakMemoryStats": lambda index: memory_figures(index, resets_peak=True) and None,
        "hostMemoryStats": dict,
        "memorySnapshot": lambda *_: collections.defaultdict(list),
        "getMemoryFraction": lambda index: 1.0,
        "get_sync_debug_mode": lambda: 0,
        "getArchFlags": lambda: "sm_80",
        "getCompiledVersion": lambda: 12080,
        "getAllocatorBackend": lambda: "native",
        "isCurrentStreamCapturing": lambda: False,
        "isInBadFork": lambda: False,
        "hasPrimaryContext": lambda index: True,
        "canDeviceAccessPeer": lambda first, second: True,
        **dict.fromkeys(_IDLE_FUNCTIONS, _nothing),
    }


def _exchange_device(index: int) -> int:
    if index < 0:
        return -1
    former = torch.cuda.current_device()
    _C._accelerator_setDeviceIndex(index)
    return former


def _leave_out_python_kernels() -> None:
    """Newer versions put kernels for real GPUs in front of some operators, as they are imported."""
    registry: Any = importlib.import_module(_KERNEL_REGISTRY)
    registry._register_all_overrides = _nothing


def install() -> None:
    after_import(_KERNEL_REGISTRY, _leave_out_python_kernels)
    for name, function in _functions().items():
        # The compiler's import keys a table by these, so they must be distinct.
        setattr(_C, "_cuda_" + name, functools.partial(function))
    synchronize = _C._accelerator_synchronizeDevice

    def synchronize_device(index: int) -> None:
        for action in before_device_synchronize:
            action()
        synchronize(index)

    _C._accelerator_synchronizeDevice = synchronize_device
    _C._has_cuda, _C._has_cudnn = True, False
    _C._CudaStreamBase, _C._CudaEventBase, _C._CudaDeviceProperties = _Stream, _Event, _Properties
    _C._CUDAGraph = type("_CUDAGraph", (), {"__new__": limits.refuse_cuda_graph})
    _C._graph_pool_handle = functools.partial(limits.refuse_cuda_graph)
    _C._nccl_version, _C._nccl_version_suffix = lambda: 2 << 32 | 27 << 16 | 5, lambda: b""
    marks = ("rangePushA", "rangePop", "rangeStartA", "rangeEnd", "markA")
    _C._nvtx = types.SimpleNamespace(**dict.fromkeys(marks, _nothing))
    _C._cudart = types.SimpleNamespace(
        cudaMemGetInfo=lambda index: (_MEMORY_BYTES - memory_figures(index)[0], _MEMORY_BYTES),
        **dict.fromkeys(["cudaProfilerStart", "cudaProfilerStop"], lambda: 0),
        cudaError=types.SimpleNamespace(success=0),
    )
    version: Any = importlib.import_module("torch.version")
    version.cuda = version.cuda or "12.8"


def register_kernels(kernels: dict[str, Callable[..., Any]]) -> None:
    library: Any = torch.library.Library("aten", "IMPL")  # type: ignore[no-untyped-call]
    _libraries.append(library)
    known = set(_C._dispatch_get_all_op_names())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of replacing a CUDA build's
        for name, kernel in kernels.items():
            if "aten::" + name in known:
                library.impl(name, kernel, "CUDA")


def _new_storage(cls: Any, *args: Any, **kwargs: Any) -> Any:
    device = kwargs.get("device")
    if device is None or torch.device(device).type != "cuda":
        return _C.StorageBase.__new__(cls, *args, **kwargs)
    make: Any = torch.tensor if args and not isinstance(args[0], int) else torch.empty
    return make(*args or [0], dtype=torch.uint8, device=device).untyped_storage()


def _resize_storage(storage: Any, size: int) -> Any:
    if storage.device.type != "cuda":
        return _C.StorageBase.resize_(storage, size)
    with torch._C._DisableTorchDispatch():
        fresh = torch.empty(size, dtype=torch.uint8, device=storage.device)
        if kept := min(size, storage.nbytes()):
            fresh[:kept].copy_(fresh.new_empty(0).set_(storage)[:kept])
    native.functions["swap_memory"](storage._cdata, fresh.untyped_storage()._cdata)
    return storage


class _LegacyType(type):
    """Such as torch.cuda.FloatTensor, which a CPU build refuses to make."""

    dtype: torch.dtype
    on_host: Any

    def __call__(cls, *args: Any, device: Any = None) -> Any:
        return cls.on_host(*args).cuda(device)

    def __instancecheck__(cls, thing: object) -> bool:
        return isinstance(thing, torch.Tensor) and thing.is_cuda and thing.dtype == cls.dtype


def mend_storages_and_types() -> None:
    """Where PyTorch's bindings call CUDA directly, or have been compiled without it."""
    owners: Any = (torch.UntypedStorage, torch.cuda, torch.Tensor)
    storage, cuda, tensor = owners
    storage.__new__, storage.resize_ = _new_storage, _resize_storage
    cuda._device_count_nvml = lambda: -1  # never ask a real driver
    cudnn = vars(importlib.import_module("torch.backends.cudnn"))["m"]
    cudnn.is_acceptable, cudnn.version = lambda tensor: False, lambda: None
    for kind in "Float Double Half BFloat16 Long Int Short Char Byte Bool".split():
        on_host = getattr(torch, kind + "Tensor")
        fields = {
            "on_host": on_host,
            "dtype": on_host.dtype,
            "is_cuda": True,
            "__module__": "torch.cuda",
        }
        setattr(cuda, kind + "Tensor", _LegacyType(kind + "Tensor", (), fields))
    convert = tensor.type

    def to_type(self: torch.Tensor, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
        if isinstance(dtype, _LegacyType):
            return self.to(self.device if self.is_cuda else "cuda", dtype.dtype)
        return convert(self, dtype, *args, **kwargs)

    tensor.type = to_type


def let_torch_look_for_triton() -> None:
    importlib.import_module("torch.utils._triton").has_triton_package()
    importlib.import_module("torch._dynamo")
    importlib.import_module("torch._inductor.runtime.triton_compat")


def host_twin(tensor: torch.Tensor) -> torch.Tensor:
    """A host tensor over a GPU tensor's memory. No stream knows of what is done to it."""
    with torch._C._DisableTorchDispatch():
        twin = torch.empty(0, device="cpu")
    native.functions["make_twin"](twin._cdata, tensor._cdata)
    return twin


def new_communication_stream(index: int) -> torch.Stream:
    number = native.functions["new_communication_stream"](index)
    return torch.cuda.Stream(stream_id=number, device_index=index, device_type=_CUDA)  # type: ignore[no-untyped-call]


def launch(
    operation: str,
    stream: torch.Stream,
    read: list[torch.Tensor],
    written: list[torch.Tensor],
    keeps_them: bool,
) -> None:
    """Has the stream checker see an operator that is carried out elsewhere."""
    tensors = (ctypes.c_void_p * (len(read) + len(written)))(*(t._cdata for t in read + written))
    where = (stream.device_index, stream.stream_id)
    native.functions["launch"](
        operation.encode(), *where, tensors, len(tensors), len(read), keeps_them
    )
