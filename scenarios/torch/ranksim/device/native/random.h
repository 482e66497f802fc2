// A GPU's generators. Their state is CUDA's, a seed and an offset, on which DTensor and Megatron
// compute. The numbers themselves are not CUDA's.
#pragma once

#include <ATen/core/Generator.h>

namespace vgpu
{

at::Generator new_generator(int device);

// Python makes the default generators, since it must hold the same objects.
void set_default_generator(at::Generator generator);
const at::Generator &default_generator(int device);

// A host generator for one operator, seeded by the state of the GPU's, which moves on.
at::Generator draw_from(const at::Generator &generator);

} // namespace vgpu
