#include "streams.h"

#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <pthread.h>

#include <array>
#include <atomic>

namespace vgpu
{
namespace
{

// As in PyTorch, which hands its streams out in turn, from a pool for each priority.
constexpr c10::StreamId POOL = 32, LAST_POOLED = 2 * POOL;

using Clock = std::vector<uint64_t>; // by track

struct StreamState {
    c10::Stream stream;
    Clock clock;
    uint64_t host_waits_seen = 0;
};

struct Timelines {
    std::vector<StreamState> streams;
    std::array<std::vector<Track>, MOST_DEVICES> tracks; // by stream id, plus 1; 0 for none
    std::array<c10::StreamId, 2> handed_out = {};        // by priority
    c10::StreamId last_id = LAST_POOLED;
    Clock host;
    uint64_t host_waits = 0;
    void (*host_has_heard)() = nullptr;
    void (*record)(const c10::DataPtr &, c10::Stream) = nullptr;
};

// Tensors are freed to the very end of the process, so nothing here is ever destroyed.
Timelines &timelines = *new Timelines;
std::atomic<int> devices = 1;
thread_local c10::DeviceIndex current_device = 0;
thread_local std::array<c10::StreamId, MOST_DEVICES> current_ids = {};

uint64_t count_in(const Clock &clock, Track track)
{
    return track < clock.size() ? clock[track] : 0;
}

void join(Clock &clock, const Clock &other)
{
    clock.resize(std::max(clock.size(), other.size()));
    for (Track track = 0; track < other.size(); track++)
        clock[track] = std::max(clock[track], other[track]);
}

Clock &clock_of(Track track)
{
    StreamState &state = timelines.streams[track];
    if (state.host_waits_seen != timelines.host_waits)
        join(state.clock, timelines.host);
    state.host_waits_seen = timelines.host_waits;
    return state.clock;
}

void tell_host(const Clock &clock)
{
    join(timelines.host, clock);
    timelines.host_waits++;
    timelines.host_has_heard();
}

struct Guard final : c10::impl::DeviceGuardImplInterface {
    c10::DeviceType type() const override
    {
        return c10::kCUDA;
    }

    c10::DeviceIndex deviceCount() const noexcept override
    {
        return static_cast<c10::DeviceIndex>(devices);
    }

    c10::Device getDevice() const override
    {
        return gpu(-1);
    }

    void setDevice(c10::Device device) const override
    {
        TORCH_CHECK(device.index() < devices, "CUDA error: invalid device ordinal: ", device,
                    " is asked for, and this node has ", devices.load(), " GPUs");
        uncheckedSetDevice(device);
    }

    void uncheckedSetDevice(c10::Device device) const noexcept override
    {
        current_device = device.has_index() ? device.index() : current_device;
    }

    c10::Device exchangeDevice(c10::Device device) const override
    {
        c10::Device former = getDevice();
        setDevice(device);
        return former;
    }

    c10::Stream getStream(c10::Device device) const override
    {
        return current_stream(device);
    }

    c10::Stream getDefaultStream(c10::Device device) const override
    {
        return c10::Stream(c10::Stream::DEFAULT, gpu(device.index()));
    }

    c10::Stream getStreamFromGlobalPool(c10::Device device, bool is_urgent) const override
    {
        Locked locked(device_lock());
        c10::StreamId id = 1 + is_urgent * POOL + timelines.handed_out[is_urgent]++ % POOL;
        return c10::Stream(c10::Stream::UNSAFE, gpu(device.index()), id);
    }

    c10::Stream getNewStream(c10::Device device, int priority) const override
    {
        return getStreamFromGlobalPool(device, priority < 0);
    }

    c10::Stream exchangeStream(c10::Stream stream) const override
    {
        c10::Stream former = current_stream(stream.device());
        current_ids[former.device_index()] = stream.id();
        return former;
    }

    void record(void **event, const c10::Stream &stream, c10::DeviceIndex,
                c10::EventFlag) const override
    {
        Locked locked(device_lock());
        *event = *event ? *event : new Clock;
        *static_cast<Clock *>(*event) = clock_of(track_of(stream));
    }

    // To wait for an event that has not been recorded is to wait for nothing.
    void block(void *event, const c10::Stream &stream) const override
    {
        Locked locked(device_lock());
        if (event)
            join(clock_of(track_of(stream)), *static_cast<Clock *>(event));
    }

    void destroyEvent(void *event, c10::DeviceIndex) const noexcept override
    {
        delete static_cast<Clock *>(event);
    }

    void synchronizeEvent(void *event) const override
    {
        Locked locked(device_lock());
        if (event)
            tell_host(*static_cast<Clock *>(event));
    }

    void synchronizeStream(const c10::Stream &stream) const override
    {
        Locked locked(device_lock());
        make_host_wait(track_of(stream));
    }

    void synchronizeDevice(c10::DeviceIndex index) const override
    {
        Locked locked(device_lock());
        for (const StreamState &state : timelines.streams)
            if (state.stream.device() == gpu(index))
                join(timelines.host, state.clock);
        tell_host({});
    }

    // All work is done, and the host may rely on having been told so.
    bool queryEvent(void *event) const override
    {
        synchronizeEvent(event);
        return true;
    }

    bool queryStream(const c10::Stream &stream) const override
    {
        synchronizeStream(stream);
        return true;
    }

    void recordDataPtrOnStream(const c10::DataPtr &data, const c10::Stream &stream) const override
    {
        timelines.record(data, stream);
    }

    // A run has no clock, and programs divide by this.
    double elapsedTime(void *, void *, c10::DeviceIndex) const override
    {
        return 1;
    }
};

} // namespace

std::mutex &device_lock()
{
    static auto &lock = *new std::mutex;
    return lock;
}

int device_count()
{
    return devices;
}

void set_device_count(int count)
{
    devices = std::min(count, MOST_DEVICES);
}

c10::Device gpu(int index)
{
    return {c10::kCUDA, index < 0 ? current_device : static_cast<c10::DeviceIndex>(index)};
}

c10::Stream current_stream(c10::Device device)
{
    device = gpu(device.index());
    return c10::Stream(c10::Stream::UNSAFE, device, current_ids.at(device.index()));
}

c10::Stream new_communication_stream(c10::Device device)
{
    Locked locked(device_lock());
    return c10::Stream(c10::Stream::UNSAFE, device, ++timelines.last_id);
}

Track track_of(c10::Stream stream)
{
    std::vector<Track> &tracks = timelines.tracks.at(stream.device_index());
    auto id = static_cast<size_t>(stream.id());
    tracks.resize(std::max(tracks.size(), id + 1));
    if (!tracks[id]) {
        timelines.streams.push_back({stream, Clock(timelines.streams.size() + 1)});
        tracks[id] = timelines.streams.size();
    }
    return tracks[id] - 1;
}

Moment launch_on(Track track)
{
    return {track, ++clock_of(track)[track]};
}

bool is_before_next_on(Moment earlier, Track track)
{
    return earlier.track == track || count_in(clock_of(track), earlier.track) >= earlier.count;
}

bool is_known_to_host(Moment moment)
{
    return count_in(timelines.host, moment.track) >= moment.count;
}

void make_wait(Track waiting, Track other)
{
    join(clock_of(waiting), clock_of(other));
}

void make_host_wait(Track other)
{
    tell_host(clock_of(other));
}

bool is_communication_stream(Track track)
{
    return timelines.streams[track].stream.id() > LAST_POOLED;
}

std::string name_of(Track track)
{
    if (is_communication_stream(track))
        return "NCCL's stream";
    c10::StreamId id = timelines.streams[track].stream.id();
    return id ? "stream " + std::to_string(id) : "the default stream";
}

void install_streams(void (*heard)(), void (*record)(const c10::DataPtr &, c10::Stream))
{
    timelines.host_has_heard = heard;
    timelines.record = record;
    c10::impl::DeviceGuardImplRegistrar(c10::kCUDA, new Guard);
    auto unlock = [] { device_lock().unlock(); };
    pthread_atfork([] { device_lock().lock(); }, unlock, unlock);
}

} // namespace vgpu
