#include "twins.h"

#include "memory.h"

namespace vgpu
{
namespace
{

c10::Storage host_storage(const c10::Storage &storage)
{
    if (const Block *block = block_of(*storage.unsafeGetStorageImpl()))
        return block->host;
    return {c10::Storage::use_byte_size_t(), storage.nbytes(),
            c10::DataPtr(storage.mutable_data(), c10::kCPU)};
}

bool is_over(const c10::Storage &storage, const c10::Storage &host)
{
    const Block *block = block_of(*storage.unsafeGetStorageImpl());
    return block ? block->host.is_alias_of(host) : storage.data() == host.data();
}

void copy_geometry(c10::TensorImpl &to, const c10::TensorImpl &from)
{
    to.set_sizes_and_strides(from.sizes(), from.strides(), from.storage_offset());
    if (from.is_conj() != to.is_conj())
        to._set_conj(from.is_conj());
    if (from.is_neg() != to.is_neg())
        to._set_neg(from.is_neg());
}

at::Tensor over(c10::Storage storage, c10::DispatchKey key, const c10::TensorImpl &like)
{
    auto made = c10::make_intrusive<c10::TensorImpl>(std::move(storage), c10::DispatchKeySet(key),
                                                     like.dtype());
    copy_geometry(*made, like);
    if (like.is_wrapped_number())
        made->set_wrapped_number(true);
    if (like._is_zerotensor())
        made->_set_zero(true);
    return at::Tensor(std::move(made));
}

} // namespace

void make_twin(c10::TensorImpl &host, const c10::TensorImpl &tensor)
{
    host.set_storage_and_dtype(host_storage(tensor.storage()), tensor.dtype());
    copy_geometry(host, tensor);
}

at::Tensor Twins::of(const at::Tensor &tensor, bool is_written)
{
    // Kernels know `out=x` by identity. Long lists are of different tensors.
    constexpr size_t MOST_COMPARED = 8;
    for (size_t i = 0; i < std::min(pairs_.size(), MOST_COMPARED); i++) {
        if (pairs_[i].tensor.is_same(tensor)) {
            pairs_[i].is_written |= is_written;
            return pairs_[i].twin;
        }
    }
    const c10::TensorImpl &given = *tensor.unsafeGetTensorImpl();
    pairs_.push_back(
        {tensor, over(host_storage(given.storage()), c10::DispatchKey::CPU, given), is_written});
    return pairs_.back().twin;
}

c10::Storage Twins::of(const c10::Storage &storage)
{
    other_storages_.push_back(storage);
    return host_storage(storage);
}

c10::Storage Twins::storage_for(const c10::Storage &host, c10::Device device, bool &is_new)
{
    is_new = false;
    bool is_shared = host.use_count() > 1;
    for (size_t i = 0; is_shared && i < pairs_.size(); i++)
        if (is_over(pairs_[i].tensor.storage(), host))
            return pairs_[i].tensor.storage();
    for (size_t i = 0; is_shared && i < other_storages_.size(); i++)
        if (is_over(other_storages_[i], host))
            return other_storages_[i];
    is_new = true;
    c10::Storage storage = on_device(host, device);
    if (is_shared)
        other_storages_.push_back(storage);
    return storage;
}

void Twins::update_written(c10::Device device)
{
    for (const Pair &pair : pairs_) {
        if (!pair.is_written)
            continue;
        c10::TensorImpl &tensor = *pair.tensor.unsafeGetTensorImpl();
        const c10::TensorImpl &twin = *pair.twin.unsafeGetTensorImpl();
        bool is_new = false;
        if (!is_over(tensor.storage(), twin.storage()))
            tensor.set_storage_keep_dtype(storage_for(twin.storage(), device, is_new));
        const c10::Storage &storage = tensor.storage();
        if (storage.nbytes() != twin.storage().nbytes() || storage.data() != twin.storage().data())
            replace_memory(*storage.unsafeGetStorageImpl(), twin.storage());
        if (tensor.sizes() != twin.sizes() || tensor.strides() != twin.strides() ||
            tensor.storage_offset() != twin.storage_offset() || tensor.is_conj() != twin.is_conj())
            copy_geometry(tensor, twin);
    }
}

at::Tensor Twins::result(const at::Tensor &host, c10::Device device, bool &is_new)
{
    is_new = false;
    bool is_shared = host.use_count() > 1;
    for (size_t i = 0; is_shared && i < pairs_.size(); i++)
        if (pairs_[i].twin.is_same(host))
            return pairs_[i].tensor;
    TORCH_CHECK_NOT_IMPLEMENTED(host.layout() == c10::kStrided && !host.is_nested() &&
                                    !host.is_quantized(),
                                "a virtual GPU has no sparse, nested or quantized tensors");
    const c10::TensorImpl &given = *host.unsafeGetTensorImpl();
    return over(storage_for(given.storage(), device, is_new), c10::DispatchKey::CUDA, given);
}

} // namespace vgpu
