// Where in the Python program an operator was called, and the way to report a race there.
#pragma once

#include <string>

namespace vgpu
{

struct Place {
    const char *file = nullptr;
    int line = 0;

    std::string text() const;
};

struct Reporter {
    // The file of a code object, for good; null if it is PyTorch's or ours.
    const char *(*file_of)(void *code);
    // It ends the process.
    void (*race)(const char *message);
};

void set_reporter(Reporter given);

// These two take Python's lock, so the caller must not hold the device's.
Place current_place();
void report_race(const std::string &message);

// Backward runs most operators from one line, which need not be looked up each time.
void set_in_backward(bool in_backward);
Place usual_place();

} // namespace vgpu
