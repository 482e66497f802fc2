// One operator on its stream: what it reads and writes, checked against the memory's history.
#pragma once

#include <ATen/core/Tensor.h>

#include "accesses.h"

namespace vgpu
{

struct Operand {
    at::Tensor tensor;
    bool is_written;
};

using Operands = c10::SmallVector<Operand, 6>;

// To wait `before` is to wait for the stream's earlier work only: the operator learns a size, or
// copies its indices, and then launches kernels that the host does not wait for.
enum class HostWaits { never, before, after };

struct Launch {
    const char *operation;
    c10::Stream stream;
    HostWaits host_waits = HostWaits::never;
    bool has_pinned = false; // open_operands sets it
};

// Before the kernel of a copy, which may use pinned memory that an earlier one has closed.
void open_operands(Launch &launch, const Operands &operands);

// After the kernel. A race ends the process.
void check_launch(const Launch &launch, const Operands &operands);

} // namespace vgpu
