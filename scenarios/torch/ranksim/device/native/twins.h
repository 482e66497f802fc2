// A GPU tensor's twin: a host tensor over the same memory, which a CPU kernel can take. The GPU
// tensor itself is left as it is, since another thread may be using it.
#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

namespace vgpu
{

// Makes a host tensor the twin of this one.
void make_twin(c10::TensorImpl &host, const c10::TensorImpl &tensor);

// The twins of one call.
class Twins
{
  public:
    at::Tensor of(const at::Tensor &tensor, bool is_written);
    c10::Storage of(const c10::Storage &storage);

    // After the kernel, which may have resized what it wrote, or given it other memory.
    void update_written(c10::Device device);

    // The GPU's form of what the kernel returned. `is_new` unless it shares an argument's memory.
    at::Tensor result(const at::Tensor &host, c10::Device device, bool &is_new);

  private:
    struct Pair {
        at::Tensor tensor, twin;
        bool is_written;
    };

    c10::Storage storage_for(const c10::Storage &host, c10::Device device, bool &is_new);

    c10::SmallVector<Pair, 4> pairs_;
    std::vector<c10::Storage> other_storages_; // given as such, or made for a result
};

} // namespace vgpu
