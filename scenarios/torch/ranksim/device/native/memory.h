// A GPU's memory: host storage under a label, with its history and its share of the counts.
#pragma once

#include <c10/core/Storage.h>

#include "accesses.h"

namespace vgpu
{

struct Block {
    c10::Storage host;
    size_t counted_bytes = 0;
    c10::DeviceIndex device = 0;
    Track home = 0;              // the stream that allocated it, and will get it again
    std::vector<Track> recorded; // by record_stream
    History history;
};

// Null if the memory is somebody else's.
Block *block_of(const c10::StorageImpl &storage);

c10::Storage on_device(c10::Storage host, c10::Device device);

// Gives a device's storage this memory, as after a resize.
void replace_memory(c10::StorageImpl &storage, c10::Storage host);

c10::Storage new_host_storage(size_t bytes);

void record_stream(const c10::DataPtr &data, c10::Stream stream);

struct MemoryCounts {
    int64_t bytes = 0, peak = 0;
    int64_t highest = 0; // which no reset lowers
};

// It needs the lock.
MemoryCounts &counts_of(int device);

constexpr int64_t DEVICE_BYTES = int64_t{80} << 30;

c10::Allocator *device_allocator();

} // namespace vgpu
