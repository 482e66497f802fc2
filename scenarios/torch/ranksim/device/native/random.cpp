#include "random.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>

#include <array>
#include <cstring>

#include "streams.h"

namespace vgpu
{
namespace
{

constexpr uint64_t OFFSET_STEP = 4; // CUDA's offsets are multiples of it

// SplitMix64's finaliser.
uint64_t mixed(uint64_t x)
{
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
}

struct SeedAndOffset final : c10::GeneratorImpl {
    struct State {
        uint64_t seed = c10::default_rng_seed_val, offset = 0;
    } state;

    explicit SeedAndOffset(c10::Device device)
        : GeneratorImpl(device, c10::DispatchKeySet(c10::DispatchKey::CUDA))
    {
    }

    void set_current_seed(uint64_t seed) override
    {
        state = {seed, 0};
    }

    uint64_t current_seed() const override
    {
        return state.seed;
    }

    // Even a seed that is meant to be fresh is the same in every run.
    uint64_t seed() override
    {
        set_current_seed(mixed(state.seed + state.offset + 1) >> 11);
        return state.seed;
    }

    void set_offset(uint64_t offset) override
    {
        TORCH_CHECK(offset % OFFSET_STEP == 0, "offset must be a multiple of 4");
        state.offset = offset;
    }

    uint64_t get_offset() const override
    {
        return state.offset;
    }

    void set_state(const c10::TensorImpl &bytes) override
    {
        at::detail::check_rng_state(bytes);
        TORCH_CHECK(bytes.numel() == sizeof state, "RNG state is wrong size");
        std::memcpy(&state, bytes.data(), sizeof state);
    }

    c10::intrusive_ptr<c10::TensorImpl> get_state() const override
    {
        at::TensorBase bytes = at::detail::empty_cpu({sizeof state}, c10::kByte);
        std::memcpy(bytes.mutable_data_ptr(), &state, sizeof state);
        return bytes.getIntrusivePtr();
    }

    SeedAndOffset *clone_impl() const override
    {
        auto *copy = new SeedAndOffset(device_);
        copy->state = state;
        return copy;
    }
};

auto &default_generators = *new std::array<at::Generator, MOST_DEVICES>;

} // namespace

at::Generator new_generator(int device)
{
    return at::make_generator<SeedAndOffset>(gpu(device));
}

void set_default_generator(at::Generator generator)
{
    c10::DeviceIndex device = generator.device().index();
    default_generators.at(device) = std::move(generator);
}

const at::Generator &default_generator(int device)
{
    const at::Generator &generator = default_generators.at(gpu(device).index());
    TORCH_CHECK(generator.defined(), "CUDA has not been initialised on ", gpu(device));
    return generator;
}

at::Generator draw_from(const at::Generator &generator)
{
    TORCH_CHECK(generator.device().is_cuda(),
                "Expected a 'cuda' device type for generator but found '",
                generator.device().type(), "'");
    Locked locked(device_lock());
    SeedAndOffset::State &state = generator.get<SeedAndOffset>()->state;
    state.offset += OFFSET_STEP;
    return at::detail::createCPUGenerator(mixed(mixed(state.seed) + state.offset));
}

} // namespace vgpu
