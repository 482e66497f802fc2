// CUDA's caching allocator gives a freed block to the next tensor of the stream that allocated it,
// at once. So what other streams were doing to it, unless record_stream has named them, passes to
// each new tensor of that stream, until the stream has waited for them.
#include "memory.h"

#include <c10/core/CPUAllocator.h>
#include <c10/core/CachingDeviceAllocator.h>

#include <algorithm>
#include <array>
#include <map>

namespace vgpu
{
namespace
{

// The allocator's own sizes. Small blocks and large ones come from different pools.
constexpr size_t GRAIN = 512, LARGEST_SMALL_BLOCK = 1 << 20;

using Pool = std::pair<Track, bool>;

std::array<MemoryCounts, MOST_DEVICES> counts;
auto &leftovers = *new std::map<Pool, std::vector<Access>>;

Pool pool_of(const Block &block)
{
    return {block.home, block.counted_bytes <= LARGEST_SMALL_BLOCK};
}

bool may_outlast(const Access &access, const Block &block)
{
    Track track = access.use.moment.track;
    return !access.freed_at && !is_before_next_on(access.use.moment, block.home) &&
           std::find(block.recorded.begin(), block.recorded.end(), track) == block.recorded.end();
}

// A stream's latest use stands for its earlier ones.
void leave_over(std::vector<Access> &left, Access access)
{
    auto same = std::find_if(left.begin(), left.end(), [&](const Access &other) {
        return other.use.moment.track == access.use.moment.track;
    });
    if (same == left.end())
        left.push_back(std::move(access));
    else if (same->use.moment.count < access.use.moment.count)
        *same = std::move(access);
}

void free_block(void *context)
{
    std::unique_ptr<Block> block(static_cast<Block *>(context));
    std::vector<Access> unfinished;
    {
        Locked locked(device_lock());
        counts[block->device].bytes -= static_cast<int64_t>(block->counted_bytes);
        for (const Access &access : block->history.accesses())
            if (may_outlast(access, *block))
                unfinished.push_back(access);
    }
    if (unfinished.empty())
        return;
    Place place = current_place();
    Locked locked(device_lock());
    for (Access &access : unfinished) {
        access.freed_at = place;
        leave_over(leftovers[pool_of(*block)], std::move(access));
    }
}

void inherit_leftovers(Block &block, const Footprint &bytes)
{
    auto found = leftovers.find(pool_of(block));
    if (found == leftovers.end())
        return;
    std::vector<Access> &left = found->second;
    auto is_over = [&](const Access &access) {
        return is_before_next_on(access.use.moment, block.home);
    };
    left.erase(std::remove_if(left.begin(), left.end(), is_over), left.end());
    for (const Access &access : left)
        block.history.inherit(access, bytes);
    if (left.empty())
        leftovers.erase(found);
}

c10::DataPtr new_block(c10::Storage host, c10::Device device)
{
    void *data = host.mutable_data();
    size_t bytes = host.nbytes();
    auto block = std::make_unique<Block>();
    block->host = std::move(host);
    block->counted_bytes = (bytes + GRAIN - 1) / GRAIN * GRAIN;
    block->device = device.index();

    Locked locked(device_lock());
    block->home = track_of(current_stream(device));
    inherit_leftovers(*block, {reinterpret_cast<uintptr_t>(data), bytes});
    MemoryCounts &count = counts[device.index()];
    count.bytes += static_cast<int64_t>(block->counted_bytes);
    count.peak = std::max(count.peak, count.bytes);
    count.highest = std::max(count.highest, count.bytes);
    return {data, block.release(), free_block, device};
}

#if TORCH_MINOR >= 9
using AllocatorBase = c10::DeviceAllocator;
#else
using AllocatorBase = c10::Allocator;
#endif

struct Allocator final : AllocatorBase {
    c10::DataPtr allocate(size_t bytes) override
    {
        return new_block(new_host_storage(bytes), gpu(-1));
    }

    void copy_data(void *to, const void *from, size_t bytes) const override
    {
        default_copy_data(to, from, bytes);
    }

#if TORCH_MINOR >= 9 // for torch.accelerator
    bool initialized() override
    {
        return true;
    }

    void emptyCache(c10::MempoolId_t) override
    {
    }

    void recordStream(const c10::DataPtr &data, c10::Stream stream) override
    {
        record_stream(data, stream);
    }

    c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex device) override
    {
        Locked locked(device_lock());
        c10::CachingDeviceAllocator::DeviceStats stats;
        for (auto *kind : {&stats.allocated_bytes, &stats.reserved_bytes, &stats.active_bytes,
                           &stats.requested_bytes}) {
            kind->front().current = counts_of(device).bytes;
            kind->front().peak = counts_of(device).peak;
        }
        return stats;
    }

    void resetAccumulatedStats(c10::DeviceIndex) override
    {
    }

    void resetPeakStats(c10::DeviceIndex device) override
    {
        Locked locked(device_lock());
        counts_of(device).peak = counts_of(device).bytes;
    }
#endif

#if TORCH_MINOR >= 10
    std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex device) override
    {
        Locked locked(device_lock());
        return {DEVICE_BYTES - counts_of(device).bytes, DEVICE_BYTES};
    }
#endif
};

} // namespace

Block *block_of(const c10::StorageImpl &storage)
{
    return storage.data_ptr().cast_context<Block>(free_block);
}

c10::Storage on_device(c10::Storage host, c10::Device device)
{
    size_t bytes = host.nbytes();
    return {c10::Storage::use_byte_size_t(), bytes, new_block(std::move(host), device),
            device_allocator(), true};
}

void replace_memory(c10::StorageImpl &storage, c10::Storage host)
{
    storage.set_nbytes(host.nbytes());
    storage.set_data_ptr_noswap(new_block(std::move(host), storage.device()));
}

c10::Storage new_host_storage(size_t bytes)
{
    return {c10::Storage::use_byte_size_t(), int64_t(bytes), c10::GetCPUAllocator(), true};
}

void record_stream(const c10::DataPtr &data, c10::Stream stream)
{
    Locked locked(device_lock());
    Track track = track_of(stream);
    auto *block = data.cast_context<Block>(free_block);
    if (block &&
        std::find(block->recorded.begin(), block->recorded.end(), track) == block->recorded.end())
        block->recorded.push_back(track);
}

MemoryCounts &counts_of(int device)
{
    return counts.at(gpu(device).index());
}

c10::Allocator *device_allocator()
{
    static auto *allocator = new Allocator;
    return allocator;
}

} // namespace vgpu
