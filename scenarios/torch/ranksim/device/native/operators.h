// A CUDA kernel for every operator of ATen.
#pragma once

namespace vgpu
{

// `left_out` names, between spaces, the operators whose kernels Python registers.
void install_operators(const char *left_out);

} // namespace vgpu
