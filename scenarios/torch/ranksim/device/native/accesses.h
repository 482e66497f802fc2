// The latest uses of a block of memory, and the check of a new one against them.
#pragma once

#include <c10/core/TensorImpl.h>

#include <optional>

#include "places.h"
#include "streams.h"

namespace vgpu
{

// The bytes that a tensor covers.
struct Footprint {
    uintptr_t first = 0, end = 0;
    size_t run = 0;                               // bytes in a row
    std::vector<std::pair<size_t, size_t>> steps; // counts and strides of the runs; none if dense

    Footprint(uintptr_t address, size_t bytes);
    explicit Footprint(const c10::TensorImpl &tensor);

    bool touches(const Footprint &other) const;
    bool contains(const Footprint &other) const;
};

struct Use {
    Moment moment;
    const char *operation = nullptr;
    Place place;
    bool writes = false;

    // "add_ at train.py:7 on stream 1"
    std::string text() const;
};

struct Access {
    Use use;
    Footprint bytes;
    std::optional<Place> freed_at; // if it was of a tensor whose memory this one may have got
};

struct Race {
    Use later;
    Access earlier;

    // It needs the lock.
    std::string text() const;
};

// It needs the lock.
class History
{
  public:
    std::optional<Race> add(const Use &use, Footprint bytes);
    void inherit(const Access &access, Footprint bytes);

    const std::vector<Access> &accesses() const
    {
        return accesses_;
    }

  private:
    std::vector<Access> accesses_;
};

} // namespace vgpu
