// Devices, streams and events.
//
// Every operator runs at once, in the order of the calls. What a GPU would be free to reorder is
// known from vector clocks: each stream counts its operators, and knows how far every other stream
// must have got before its next one may start. An event is a copy of a clock, and to wait for it is
// to take its counts over. The host has a clock too, which all that it launches begins from.
#pragma once

#include <c10/core/Allocator.h>
#include <c10/core/Stream.h>

#include <mutex>
#include <string>
#include <vector>

namespace vgpu
{

constexpr int MOST_DEVICES = 127;

// It guards all that the device keeps, and is never held while a kernel or Python runs.
std::mutex &device_lock();
using Locked = std::lock_guard<std::mutex>;

int device_count();
void set_device_count(int count);

// A negative index is the thread's current device.
c10::Device gpu(int index);
c10::Stream current_stream(c10::Device device);

// One that PyTorch's pool never gives out.
c10::Stream new_communication_stream(c10::Device device);

// A stream's place in the clocks.
using Track = size_t;

// An operator's place on its stream.
struct Moment {
    Track track = 0;
    uint64_t count = 0;
};

// These need the lock.
Track track_of(c10::Stream stream);
Moment launch_on(Track track);
bool is_before_next_on(Moment earlier, Track track);
bool is_known_to_host(Moment moment);
void make_wait(Track waiting, Track other);
void make_host_wait(Track other);
bool is_communication_stream(Track track);
std::string name_of(Track track);

// `heard` runs, under the lock, whenever the host has waited for something. `record` is
// the allocator's record_stream.
void install_streams(void (*heard)(), void (*record)(const c10::DataPtr &, c10::Stream));

} // namespace vgpu
