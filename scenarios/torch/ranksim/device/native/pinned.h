// Pinned host memory, and the host's side of a non_blocking copy.
//
// Until the host has waited for such a copy, its pages are closed: to writes if the GPU reads them,
// and to everything if it writes them. So any way to those bytes faults, NumPy's included, and the
// fault's address tells whether it is a race.
#pragma once

#include "accesses.h"

namespace vgpu
{

c10::Allocator *pinned_allocator();
bool is_pinned(const void *address);

// These need the lock. A copy opens the pages, runs, and then adds itself, which closes them.
void open_pinned(const Footprint &bytes);
std::optional<Race> add_pinned_use(const Use &use, const Footprint &bytes);
void end_known_copies();

// The pages that a harmless fault has opened.
void close_pinned_again();

} // namespace vgpu
