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

struct Launch {
    const char *operation;
    c10::Stream stream;
    bool host_waits = false;
    bool has_pinned = false; // open_operands sets it
};

// Before the kernel of a copy, which may use pinned memory that an earlier one has closed.
void open_operands(Launch &launch, const Operands &operands);

// After the kernel. A race ends the process.
void check_launch(const Launch &launch, const Operands &operands);

} // namespace vgpu
