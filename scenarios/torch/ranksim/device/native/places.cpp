#include "places.h"

#include <unordered_map>

// Python's stable interface, declared here since its headers are often not installed.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
int PyGILState_Ensure();
void PyGILState_Release(int state);
void *PyEval_GetFrame();
void *PyFrame_GetBack(void *frame);
void *PyFrame_GetCode(void *frame);
int PyFrame_GetLineNumber(void *frame);
void Py_IncRef(void *object);
void Py_DecRef(void *object);
}
// NOLINTEND(readability-identifier-naming)

namespace vgpu
{
namespace
{

Reporter reporter;
thread_local Place backward_place;
thread_local int backward_depth = 0;

// Under Python's lock. The map keeps each code object alive, so that its address stays its own.
const char *file_of(void *frame)
{
    static auto &files = *new std::unordered_map<void *, const char *>;
    void *code = PyFrame_GetCode(frame);
    auto known = files.find(code);
    if (known == files.end()) {
        const char *file = reporter.file_of(code);
        return files[code] = file;
    }
    Py_DecRef(code);
    return known->second;
}

} // namespace

std::string Place::text() const
{
    return file ? std::string(" at ") + file + ":" + std::to_string(line) : "";
}

void set_reporter(Reporter given)
{
    reporter = given;
}

Place current_place()
{
    Place place;
    int state = PyGILState_Ensure();
    void *frame = PyEval_GetFrame();
    Py_IncRef(frame);
    while (frame) {
        place.file = file_of(frame);
        place.line = place.file ? PyFrame_GetLineNumber(frame) : 0;
        void *outer = place.file ? nullptr : PyFrame_GetBack(frame);
        Py_DecRef(frame);
        frame = outer;
    }
    PyGILState_Release(state);
    return place;
}

void report_race(const std::string &message)
{
    reporter.race(message.c_str());
}

void set_in_backward(bool in_backward)
{
    backward_depth += in_backward ? 1 : -1;
    if (in_backward && backward_depth == 1)
        backward_place = current_place();
}

Place usual_place()
{
    return backward_depth > 0 ? backward_place : current_place();
}

} // namespace vgpu
