#include "launch.h"

#include "memory.h"
#include "pinned.h"

namespace vgpu
{
namespace
{

bool is_in_pinned_memory(const at::Tensor &tensor)
{
    return tensor.is_cpu() && tensor.numel() > 0 && tensor.has_storage() &&
           is_pinned(tensor.unsafeGetTensorImpl()->data());
}

std::optional<Race> add_use(Use use, const Operand &operand, bool in_pinned_memory)
{
    const c10::TensorImpl &tensor = *operand.tensor.unsafeGetTensorImpl();
    use.writes = operand.is_written;
    if (in_pinned_memory)
        return add_pinned_use(use, Footprint(tensor));
    Block *block = tensor.is_cuda() && tensor.numel() > 0 && !tensor._is_zerotensor()
                       ? block_of(*tensor.storage().unsafeGetStorageImpl())
                       : nullptr;
    return block ? block->history.add(use, Footprint(tensor)) : std::nullopt;
}

// A copy between two GPUs waits for the current stream of each, and each then waits for it.
std::optional<Track> other_devices_track(const Launch &launch, const Operands &operands)
{
    for (const Operand &operand : operands)
        if (operand.tensor.is_cuda() && operand.tensor.device() != launch.stream.device())
            return track_of(current_stream(operand.tensor.device()));
    return std::nullopt;
}

std::optional<Race> find_race(const Launch &launch, const Operands &operands, Place place)
{
    Track track = track_of(launch.stream);
    std::optional<Track> other = other_devices_track(launch, operands);
    if (other)
        make_wait(track, *other);
    if (launch.host_waits == HostWaits::before)
        make_host_wait(track);
    close_pinned_again();

    Use use = {launch_on(track), launch.operation, place};
    for (const Operand &operand : operands)
        if (auto race = add_use(use, operand, launch.has_pinned && operand.tensor.is_cpu()))
            return race;
    if (other)
        make_wait(*other, track);
    if (launch.host_waits == HostWaits::after)
        make_host_wait(track);
    return std::nullopt;
}

} // namespace

void open_operands(Launch &launch, const Operands &operands)
{
    for (const Operand &operand : operands) {
        if (is_in_pinned_memory(operand.tensor)) {
            launch.has_pinned = true;
            Locked locked(device_lock());
            open_pinned(Footprint(*operand.tensor.unsafeGetTensorImpl()));
        }
    }
}

void check_launch(const Launch &launch, const Operands &operands)
{
    Place place = launch.stream.id() == 0 ? usual_place() : current_place();
    std::unique_lock lock(device_lock());
    std::optional<Race> race = find_race(launch, operands, place);
    if (!race)
        return;
    lock.unlock();
    race->later.place = current_place();
    lock.lock();
    std::string message = race->text();
    lock.unlock();
    report_race(message);
}

} // namespace vgpu
