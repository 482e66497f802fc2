#include "pinned.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <map>

namespace vgpu
{
namespace
{

struct PinnedBlock {
    size_t bytes = 0;
    History history;
};

struct Copy {
    Use use;
    Footprint bytes;
};

const auto PAGE = static_cast<uintptr_t>(sysconf(_SC_PAGESIZE));

auto &pinned_blocks = *new std::map<uintptr_t, PinnedBlock>; // by address
auto &copies = *new std::vector<Copy>;                       // that the host has not waited for
auto &opened_pages = *new std::vector<uintptr_t>;
struct sigaction former_fault_handler;

Footprint pages_of(const Footprint &bytes)
{
    uintptr_t first = bytes.first / PAGE * PAGE;
    return {first, (bytes.end + PAGE - 1) / PAGE * PAGE - first};
}

void protect(uintptr_t first, uintptr_t end, int allowed)
{
    if (first < end)
        mprotect(reinterpret_cast<void *>(first), end - first, allowed); // NOLINT(*-no-int-to-ptr)
}

// Allows on these pages just what their copies do.
void protect_for_copies(const Footprint &bytes)
{
    Footprint pages = pages_of(bytes);
    protect(pages.first, pages.end, PROT_READ | PROT_WRITE);
    for (bool writes : {false, true})
        for (const Copy &copy : copies)
            if (copy.use.writes == writes)
                protect(std::max(pages.first, pages_of(copy.bytes).first),
                        std::min(pages.end, pages_of(copy.bytes).end),
                        writes ? PROT_NONE : PROT_READ);
}

template <class Test> void end_copies(const Test &has_ended)
{
    auto ended = std::stable_partition(copies.begin(), copies.end(), std::not_fn(has_ended));
    std::vector<Copy> gone(ended, copies.end());
    copies.erase(ended, copies.end());
    for (const Copy &copy : gone)
        protect_for_copies(copy.bytes);
}

PinnedBlock *pinned_block_at(uintptr_t address)
{
    auto after = pinned_blocks.upper_bound(address);
    if (after == pinned_blocks.begin())
        return nullptr;
    --after;
    return address < after->first + after->second.bytes ? &after->second : nullptr;
}

// The copy that this fault races with. A read faults too on a page that another copy writes.
const Copy *copy_that_faults(uintptr_t address)
{
    Footprint byte(address, 1);
    bool may_be_read = std::any_of(copies.begin(), copies.end(), [&](const Copy &copy) {
        return copy.use.writes && pages_of(copy.bytes).touches(byte);
    });
    auto found = std::find_if(copies.begin(), copies.end(), [&](const Copy &copy) {
        return copy.use.writes == may_be_read && copy.bytes.touches(byte);
    });
    return found == copies.end() ? nullptr : &*found;
}

// The fault is the program's own access to a tensor, so no lock of ours or malloc's is held.
void on_fault(int, siginfo_t *fault, void *)
{
    auto address = reinterpret_cast<uintptr_t>(fault->si_addr);
    std::string what;
    {
        Locked locked(device_lock());
        if (fault->si_code != SEGV_ACCERR || !pinned_block_at(address)) {
            sigaction(SIGSEGV, &former_fault_handler, nullptr);
            if (fault->si_code <= 0) // it was sent, and will not come again by itself
                raise(SIGSEGV);
            return;
        }
        if (const Copy *copy = copy_that_faults(address))
            what =
                (copy->use.writes ? " uses pinned memory that " : " writes pinned memory that ") +
                copy->use.text() + (copy->use.writes ? " writes" : " reads");
        opened_pages.push_back(address / PAGE * PAGE);
        protect(opened_pages.back(), opened_pages.back() + PAGE, PROT_READ | PROT_WRITE);
    }
    if (!what.empty())
        report_race("missing synchronize after a non_blocking copy: the host" +
                    current_place().text() + what +
                    "\n  Synchronize the stream, or an event recorded after the copy, first.");
}

// Python's faulthandler may have been put on top since.
void catch_faults()
{
    struct sigaction ours = {}, former = {};
    ours.sa_sigaction = on_fault;
    ours.sa_flags = SA_SIGINFO | SA_NODEFER;
    sigaction(SIGSEGV, &ours, &former);
    if (former.sa_sigaction != on_fault)
        former_fault_handler = former;
}

// PyTorch keeps freed pinned memory until its copies are through, so to free it is safe.
void free_pinned(void *data)
{
    Locked locked(device_lock());
    auto block = pinned_blocks.find(reinterpret_cast<uintptr_t>(data));
    Footprint all(block->first, block->second.bytes);
    end_copies([&](const Copy &copy) { return all.contains(copy.bytes); });
    pinned_blocks.erase(block);
    std::free(data); // NOLINT(*-no-malloc)
}

struct PinnedAllocator final : c10::Allocator {
    c10::DataPtr allocate(size_t asked) override
    {
        size_t bytes = pages_of({0, std::max<size_t>(asked, 1)}).end;
        void *data = std::aligned_alloc(PAGE, bytes);
        TORCH_CHECK_WITH(OutOfMemoryError, data, "cannot allocate ", bytes,
                         " bytes of pinned memory");
        Locked locked(device_lock());
        pinned_blocks[reinterpret_cast<uintptr_t>(data)].bytes = bytes;
        return {data, data, free_pinned, c10::kCPU};
    }

    void copy_data(void *to, const void *from, size_t bytes) const override
    {
        default_copy_data(to, from, bytes);
    }
};

} // namespace

c10::Allocator *pinned_allocator()
{
    static auto *allocator = new PinnedAllocator;
    return allocator;
}

bool is_pinned(const void *address)
{
    Locked locked(device_lock());
    return pinned_block_at(reinterpret_cast<uintptr_t>(address)) != nullptr;
}

void open_pinned(const Footprint &bytes)
{
    protect(pages_of(bytes).first, pages_of(bytes).end, PROT_READ | PROT_WRITE);
}

std::optional<Race> add_pinned_use(const Use &use, const Footprint &bytes)
{
    auto is_outdated = [&](const Copy &copy) {
        return copy.use.moment.track == use.moment.track && (use.writes || !copy.use.writes) &&
               bytes.contains(copy.bytes);
    };
    copies.erase(std::remove_if(copies.begin(), copies.end(), is_outdated), copies.end());
    copies.push_back({use, bytes});
    catch_faults();
    protect_for_copies(bytes);
    return pinned_block_at(bytes.first)->history.add(use, bytes);
}

void end_known_copies()
{
    if (!copies.empty())
        end_copies([](const Copy &copy) { return is_known_to_host(copy.use.moment); });
}

void close_pinned_again()
{
    for (uintptr_t page : opened_pages)
        if (pinned_block_at(page))
            protect_for_copies({page, PAGE});
    opened_pages.clear();
}

} // namespace vgpu
