#include "accesses.h"

#include <algorithm>

namespace vgpu
{
namespace
{

// A program that never waits may use one tensor in ever new slices.
constexpr size_t MOST_ACCESSES = 4096;

template <class Visit>
void visit_runs(const Footprint &bytes, size_t dim, uintptr_t at, const Visit &visit)
{
    if (dim == bytes.steps.size()) {
        visit(at, at + bytes.run);
        return;
    }
    for (size_t i = 0; i < bytes.steps[dim].first; i++)
        visit_runs(bytes, dim + 1, at + i * bytes.steps[dim].second, visit);
}

} // namespace

Footprint::Footprint(uintptr_t address, size_t bytes)
    : first(address), end(address + bytes), run(bytes)
{
}

Footprint::Footprint(const c10::TensorImpl &tensor)
    : Footprint(reinterpret_cast<uintptr_t>(tensor.data()), tensor.numel() * tensor.itemsize())
{
    if (tensor.is_non_overlapping_and_dense())
        return;
    for (int64_t dim = 0; dim < tensor.dim(); dim++)
        if (tensor.size(dim) > 1 && tensor.stride(dim) > 0)
            steps.emplace_back(tensor.size(dim), tensor.stride(dim) * tensor.itemsize());
    std::sort(steps.begin(), steps.end(), [](auto a, auto b) { return a.second > b.second; });
    for (run = tensor.itemsize(); !steps.empty() && steps.back().second <= run; steps.pop_back())
        run += (steps.back().first - 1) * steps.back().second;
    end = first + run;
    for (auto [count, stride] : steps)
        end += (count - 1) * stride;
}

// Columns of one matrix interleave without touching.
bool Footprint::touches(const Footprint &other) const
{
    if (end <= other.first || other.end <= first)
        return false;
    if (steps.empty() && other.steps.empty())
        return true;
    std::vector<std::pair<uintptr_t, uintptr_t>> runs; // all of one length
    visit_runs(*this, 0, first, [&](uintptr_t from, uintptr_t to) { runs.emplace_back(to, from); });
    std::sort(runs.begin(), runs.end());
    bool found = false;
    visit_runs(other, 0, other.first, [&](uintptr_t from, uintptr_t to) {
        auto next = std::upper_bound(runs.begin(), runs.end(), std::pair{from, UINTPTR_MAX});
        found |= next != runs.end() && next->second < to;
    });
    return found;
}

bool Footprint::contains(const Footprint &other) const
{
    if (steps.empty())
        return first <= other.first && other.end <= end;
    return first == other.first && run == other.run && steps == other.steps;
}

std::string Use::text() const
{
    return operation + place.text() + " on " + name_of(moment.track);
}

std::string Race::text() const
{
    const Use &first = earlier.use;
    if (earlier.freed_at)
        return "missing record_stream: " + later.text() +
               " may get the memory of a tensor that was freed" + earlier.freed_at->text() +
               ", while " + first.text() +
               " is still using it\n  Call record_stream on the tensor with that stream,"
               " or wait for the stream before the tensor is freed.";
    return "missing wait between streams: " + later.text() + (later.writes ? " writes" : " reads") +
           " what " + first.text() + (first.writes ? " writes" : " reads") + "\n  " +
           (is_communication_stream(first.moment.track)
                ? "Call wait on the work first. It orders only the stream that is current then."
                : "Make the later stream wait, with wait_stream or an event that has been "
                  "recorded by then.");
}

std::optional<Race> History::add(const Use &use, Footprint bytes)
{
    Track track = use.moment.track;
    for (const Access &earlier : accesses_)
        if ((use.writes || earlier.use.writes) && !is_before_next_on(earlier.use.moment, track) &&
            earlier.bytes.touches(bytes))
            return Race{use, earlier};

    // Whatever would race with one of these also races with the new use, or cannot come any more.
    auto is_outdated = [&](const Access &earlier) {
        return is_known_to_host(earlier.use.moment) ||
               ((use.writes || !earlier.use.writes) && bytes.contains(earlier.bytes) &&
                is_before_next_on(earlier.use.moment, track));
    };
    accesses_.erase(std::remove_if(accesses_.begin(), accesses_.end(), is_outdated),
                    accesses_.end());
    if (accesses_.size() == MOST_ACCESSES)
        accesses_.erase(accesses_.begin(), accesses_.begin() + MOST_ACCESSES / 2);
    accesses_.push_back({use, std::move(bytes), std::nullopt});
    return std::nullopt;
}

void History::inherit(const Access &access, Footprint bytes)
{
    accesses_.push_back({access.use, std::move(bytes), access.freed_at});
}

} // namespace vgpu
