// What tells PyTorch that it has CUDA. PyTorch asks once, as it is imported, so this library must
// be loaded before. The priority puts these above those of a CUDA build.
#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/native/transformers/attention.h>
#include <torch/csrc/distributed/c10d/reducer_timer.hpp>

#include "memory.h"
#include "pinned.h"
#include "random.h"

namespace vgpu
{
namespace
{

struct Hooks final : at::CUDAHooksInterface {
    explicit Hooks(at::CUDAHooksArgs)
    {
    }

    void init() const override
    {
    }

    bool isBuilt() const override
    {
        return true;
    }

    bool isAvailable() const override
    {
        return true;
    }

    bool hasCUDA() const override
    {
        return true;
    }

    bool hasPrimaryContext(c10::DeviceIndex) const override
    {
        return true;
    }

    int getNumGPUs() const override
    {
        return device_count();
    }

    c10::DeviceIndex deviceCount() const override
    {
        return static_cast<c10::DeviceIndex>(device_count());
    }

    c10::DeviceIndex current_device() const override
    {
        return gpu(-1).index();
    }

    c10::DeviceIndex getCurrentDevice() const override
    {
        return gpu(-1).index();
    }

    const at::Generator &getDefaultGenerator(c10::DeviceIndex device) const override
    {
        return default_generator(device);
    }

    at::Generator getNewGenerator(c10::DeviceIndex device) const override
    {
        return new_generator(device);
    }

    c10::Allocator *getCUDADeviceAllocator() const override
    {
        return device_allocator();
    }

    c10::Allocator *getPinnedMemoryAllocator() const override
    {
        return pinned_allocator();
    }

    bool isPinnedPtr(const void *address) const override
    {
        return is_pinned(address);
    }

    std::string showConfig() const override
    {
        return "  - ranksim's virtual GPUs\n";
    }
};

// DDP's reducer wants one for each type of device.
struct NoTimer final : c10d::Timer {
    explicit NoTimer(c10::Device)
    {
    }

    std::optional<int64_t> measureDifference(Event, Event) override
    {
        return std::nullopt;
    }
};

const bool registered = [] {
    // A CUDA build would ask the hardware which attention kernel suits it.
    at::native::_fused_sdp_choice_stub.set_cuda_dispatch_ptr(nullptr);
    at::CUDAHooksRegistry()->Register(
        "CUDAHooks", [](at::CUDAHooksArgs arguments) { return std::make_unique<Hooks>(arguments); },
        c10::REGISTRY_PREFERRED);
    c10d::TimerRegistry()->Register(
        c10::kCUDA, [](c10::Device device) { return std::make_unique<NoTimer>(device); },
        c10::REGISTRY_PREFERRED);
    return true;
}();

} // namespace
} // namespace vgpu
