// What Python calls, through ctypes; ../native.py has the signatures. None of these throws.
#include <set>

#include "launch.h"
#include "memory.h"
#include "operators.h"
#include "pinned.h"
#include "random.h"
#include "twins.h"

#define EXPORTED extern "C" __attribute__((visibility("default")))

namespace vgpu
{
namespace
{

at::Tensor borrowed(c10::TensorImpl *tensor)
{
    return at::Tensor(c10::intrusive_ptr<c10::TensorImpl>::reclaim_copy(tensor));
}

const char *kept(const char *text)
{
    static auto &texts = *new std::set<std::string>;
    Locked locked(device_lock());
    return texts.insert(text).first->c_str();
}

} // namespace

EXPORTED void vgpu_install(const char *left_out, const char *(*file_of)(void *),
                           void (*race)(const char *))
{
    set_reporter({file_of, race});
    install_streams(end_known_copies, record_stream);
    c10::SetAllocator(c10::kCUDA, device_allocator(), UINT8_MAX);
    install_operators(left_out);
}

EXPORTED const char *vgpu_keep_text(const char *text)
{
    return kept(text);
}

EXPORTED void vgpu_set_device_count(int count)
{
    set_device_count(count);
}

EXPORTED int vgpu_current_device()
{
    return gpu(-1).index();
}

EXPORTED void vgpu_set_in_backward(bool in_backward)
{
    set_in_backward(in_backward);
}

EXPORTED void vgpu_set_default_generator(c10::GeneratorImpl *generator)
{
    set_default_generator(
        at::Generator(c10::intrusive_ptr<c10::GeneratorImpl>::reclaim_copy(generator)));
}

// The bytes in use, their peak, and the highest they have been.
EXPORTED void vgpu_memory(int device, bool resets_peak, int64_t *figures)
{
    Locked locked(device_lock());
    MemoryCounts &counts = counts_of(device);
    counts.peak = resets_peak ? counts.bytes : counts.peak;
    figures[0] = counts.bytes;
    figures[1] = counts.peak;
    figures[2] = counts.highest;
}

EXPORTED void vgpu_make_twin(c10::TensorImpl *host, const c10::TensorImpl *tensor)
{
    make_twin(*host, *tensor);
}

// Gives the storage the memory of another, which is left with its own.
EXPORTED void vgpu_swap_memory(c10::StorageImpl *storage, c10::StorageImpl *other)
{
    size_t bytes = storage->nbytes();
    std::swap(storage->_mutable_data_ptr_no_checks(), other->_mutable_data_ptr_no_checks());
    storage->set_nbytes(other->nbytes());
    other->set_nbytes(bytes);
}

EXPORTED int64_t vgpu_new_communication_stream(int device)
{
    return new_communication_stream(gpu(device)).id();
}

// A call of the bus, as an operator on this stream. The first `read` tensors are only read.
EXPORTED void vgpu_launch(const char *operation, int device, int64_t stream_id,
                          c10::TensorImpl **tensors, int count, int read, bool keeps_them)
{
    c10::Stream stream(c10::Stream::UNSAFE, gpu(device), stream_id);
    Operands operands;
    for (int i = 0; i < count; i++) {
        operands.push_back({borrowed(tensors[i]), i >= read});
        if (keeps_them)
            record_stream(tensors[i]->storage().data_ptr(), stream);
    }
    check_launch({kept(operation), stream}, operands);
}

} // namespace vgpu
