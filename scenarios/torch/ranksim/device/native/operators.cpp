// Each kernel checks the devices as CUDA's would, and runs the CPU's kernel on the twins.
#include "operators.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/DeviceGuard.h>
#include <torch/library.h>

#include <algorithm>
#include <cstring>

#include "launch.h"
#include "memory.h"
#include "random.h"
#include "twins.h"

namespace vgpu
{
namespace
{

using c10::DispatchKey;
using c10::IValue;
using c10::OperatorHandle;
using torch::jit::Stack;

// Lists of operators' names, between spaces.
constexpr const char *USE_NO_VALUES = " empty empty_strided resize_ set_ is_set_to ";
constexpr const char *INDEX_FROM_HOST =
    " index index_put_ _index_put_impl_ _ctc_loss _ctc_loss_backward ";
constexpr const char *WORK_ON_ANY_DEVICE =
    " native_dropout _unsafe_view unsafe_split unsafe_split_with_sizes resize_as_ is_pinned"
    " _pin_memory _lazy_clone index_put _unsafe_index _unsafe_index_put masked_scatter_backward ";
constexpr const char *WAIT_WITHOUT_A_TAG =
    " _ctc_loss_backward _linalg_eigh _linalg_eigvals _linalg_svd linalg_eig ";
constexpr const char *FROM_HALF_TO_FLOAT = " _softmax _log_softmax ";
constexpr const char *FROM_FLOAT_TO_HALF = " _softmax_backward_data _log_softmax_backward_data ";

std::string short_name(const OperatorHandle &op)
{
    return op.schema().name().substr(std::strlen("aten::"));
}

bool is_among(const OperatorHandle &op, const char *names)
{
    return std::strstr(names, (" " + short_name(op) + " ").c_str()) != nullptr;
}

bool is_written(const c10::Argument &formal)
{
    return formal.alias_info() && formal.alias_info()->isWrite();
}

bool has_argument(const OperatorHandle &op, const char *name)
{
    return op.schema().argumentIndexWithName(name).has_value();
}

int place_of_argument(const OperatorHandle &op, const char *name)
{
    return op.schema().argumentIndexWithName(name).value_or(-1);
}

bool is_mask(const at::Tensor &index)
{
    return index.scalar_type() == at::kBool || index.scalar_type() == at::kByte;
}

// `equal` answers at once for different shapes, or for the same memory.
bool need_no_comparing(const at::Tensor &a, const at::Tensor &b)
{
    return a.sizes() != b.sizes() || (a.is_alias_of(b) && a.storage_offset() == b.storage_offset());
}

void run_as_on_cpu(const OperatorHandle &op, Stack *stack)
{
    op.redispatchBoxed(c10::DispatchKeySet(DispatchKey::CPU), stack);
}

// Replaces each tensor in the value. A list may be the caller's, so it is copied.
template <class Change> void change_tensors(IValue &value, const Change &change)
{
    if (value.isTensor() && value.toTensor().defined()) {
        value = change(value.toTensor());
    } else if (value.isTensorList() || value.isOptionalTensorList()) {
        c10::impl::GenericList changed(value.toList().elementType());
        changed.reserve(value.toListRef().size());
        for (const IValue &item : value.toListRef())
            changed.push_back(item.isTensor() && item.toTensor().defined()
                                  ? IValue(change(item.toTensor()))
                                  : item);
        value = changed;
    }
}

class Kernel final : public c10::OperatorKernel
{
  public:
    explicit Kernel(const OperatorHandle &op)
        : name_(short_name(op)), is_copy_(name_ == "copy_"),
          is_composite_(!op.hasKernelForDispatchKey(DispatchKey::CPU)),
          uses_values_(!is_among(op, USE_NO_VALUES)), indexes_(is_among(op, INDEX_FROM_HOST)),
          puts_(indexes_ && has_argument(op, "values")),
          gives_number_(op.hasTag(at::Tag::data_dependent_output)),
          waits_first_((op.hasTag(at::Tag::dynamic_output_shape) && name_ != "index") ||
                       is_among(op, WAIT_WITHOUT_A_TAG)),
          widens_(is_among(op, FROM_HALF_TO_FLOAT)), narrows_(is_among(op, FROM_FLOAT_TO_HALF)),
          generator_at_(place_of_argument(op, "generator")),
          output_size_at_(place_of_argument(op, "output_size")),
          check_errors_at_(place_of_argument(op, "check_errors"))
    {
    }

    void operator()(const OperatorHandle &op, c10::DispatchKeySet, Stack *stack)
    {
        const std::vector<c10::Argument> &formals = op.schema().arguments();
        IValue *arguments = &stack->back() + 1 - formals.size();
        Operands operands;
        c10::Device device = collect(formals, arguments, operands);
        const Operand *stray = stray_operand(operands, device);
        if (stray && is_composite_) // its parts know what may be where
            return run_as_on_cpu(op, stack);
        TORCH_CHECK(
            !stray,
            "Expected all tensors to be on the same device, but found at least two devices, ",
            device, " and ", stray->tensor.device(), "! (in ", name_, ")");

        c10::DeviceGuard on_its_device(device);
        Launch launch = {name_.c_str(), current_stream(device)};
        if (is_copy_)
            open_operands(launch, operands);
        if (makes_host_wait(launch, operands, arguments))
            launch.host_waits = is_copy_ || gives_number_ ? HostWaits::after : HostWaits::before;

        Twins twins;
        put_twins_in(formals, arguments, twins);
        run_on_host(op, stack, arguments);
        twins.update_written(device);
        take_results(*stack, op.schema().returns().size(), twins, device, operands);
        if (uses_values_)
            check_launch(launch, operands);
    }

  private:
    // Returns the device that the operator runs on.
    c10::Device collect(const std::vector<c10::Argument> &formals, const IValue *arguments,
                        Operands &operands) const
    {
        std::optional<c10::Device> device;
        auto add = [&](const IValue &value, bool writes) {
            if (!value.isTensor() || !value.toTensor().defined())
                return;
            operands.push_back({value.toTensor(), writes});
            if (!device && value.toTensor().is_cuda())
                device = value.toTensor().device();
        };
        for (size_t i = 0; i < formals.size(); i++) {
            if (arguments[i].isDevice())
                device = gpu(arguments[i].toDevice().index());
            else if (!arguments[i].isList())
                add(arguments[i], is_written(formals[i]));
            else
                for (const IValue &item : arguments[i].toListRef())
                    add(item, is_written(formals[i]));
        }
        return device ? *device : gpu(-1);
    }

    bool is_index(const Operand &operand, const Operands &operands) const
    {
        bool holds_values = &operand == &operands.front() || operand.is_written ||
                            (puts_ && &operand == &operands.back());
        return indexes_ && !holds_values && !operand.tensor.is_floating_point();
    }

    // A kernel takes a single number from the host, and indices.
    const Operand *stray_operand(const Operands &operands, c10::Device device) const
    {
        for (const Operand &operand : operands) {
            const at::Tensor &tensor = operand.tensor;
            bool may_be_on_host =
                (!operand.is_written && tensor.dim() == 0) || is_index(operand, operands);
            if (tensor.device() != device && !is_copy_ && !(tensor.is_cpu() && may_be_on_host))
                return &operand;
        }
        return nullptr;
    }

    bool makes_host_wait(const Launch &launch, const Operands &operands,
                         const IValue *arguments) const
    {
        if (operands.empty() || operands[0].tensor.numel() == 0)
            return false;
        if (is_copy_) {
            // From pageable memory the bytes are taken at once; into it, the call waits for them.
            const at::Tensor &target = operands[0].tensor, &source = operands[1].tensor;
            bool blocks = !arguments[2].toBool() || (target.is_cpu() && !launch.has_pinned);
            return blocks && target.is_cpu() != source.is_cpu();
        }
        if (gives_number_)
            return name_ != "equal" || !need_no_comparing(operands[0].tensor, operands[1].tensor);
        if (waits_first_)
            return output_size_at_ < 0 || arguments[output_size_at_].isNone();
        if (indexes_)
            return waits_for_indices(operands, arguments);
        return check_errors_at_ >= 0 && arguments[check_errors_at_].toBool();
    }

    bool waits_for_indices(const Operands &operands, const IValue *arguments) const
    {
        // A number on the host is copied, unless it is just filled in through one mask.
        if (puts_ && operands.back().tensor.is_cpu()) {
            const at::Tensor &index = operands[1].tensor;
            bool accumulates = arguments[3].toBool();
            return accumulates || operands.size() > 3 || !is_mask(index) || index.is_cpu();
        }
        // Integers on the host are copied, and a mask on the GPU is counted. What is found in a
        // mask on the host is copied without blocking.
        return std::any_of(operands.begin(), operands.end(), [&](const Operand &operand) {
            const at::Tensor &index = operand.tensor;
            bool blocks = is_mask(index) ? index.is_cuda() : index.is_cpu();
            return is_index(operand, operands) && index.numel() > 0 && blocks;
        });
    }

    void put_twins_in(const std::vector<c10::Argument> &formals, IValue *arguments,
                      Twins &twins) const
    {
        for (size_t i = 0; i < formals.size(); i++) {
            IValue &value = arguments[i];
            if (value.isDevice())
                value = c10::Device(c10::kCPU);
            else if (value.isStorage())
                value = twin_of_storage(value.toStorage(), twins);
            else if (static_cast<int>(i) == generator_at_)
                value = draw_from(value.isNone() ? default_generator(-1) : value.toGenerator());
            else
                change_tensors(value, [&](const at::Tensor &tensor) {
                    return tensor.is_cuda() ? twins.of(with_memory(tensor), is_written(formals[i]))
                                            : tensor;
                });
        }
    }

    static c10::Storage twin_of_storage(const c10::Storage &storage, Twins &twins)
    {
        TORCH_CHECK(storage.device() == gpu(-1),
                    "Attempted to set the storage of a tensor on device \"", gpu(-1),
                    "\" to a storage on different device \"", storage.device(), "\".");
        return twins.of(storage);
    }

    const at::Tensor &with_memory(const at::Tensor &tensor) const
    {
        TORCH_CHECK(!uses_values_ || tensor.numel() == 0 || tensor._is_zerotensor() ||
                        tensor.storage().nbytes() > 0,
                    name_, " uses a tensor whose storage has been freed");
        return tensor;
    }

    // Only CUDA's softmax takes f16 and gives f32, and the other way round in backward.
    void run_on_host(const OperatorHandle &op, Stack *stack, IValue *arguments) const
    {
        c10::impl::ExcludeDispatchKeyGuard only_kernels(
            c10::autocast_dispatch_keyset | c10::autograd_dispatch_keyset_with_ADInplaceOrView);
        if (widens_ && arguments[2].toBool()) {
            arguments[0] = arguments[0].toTensor().to(at::kFloat);
            arguments[2] = false;
        }
        std::optional<at::ScalarType> narrow;
        if (narrows_ && arguments[3].toScalarType() != arguments[0].toTensor().scalar_type()) {
            narrow = arguments[3].toScalarType();
            arguments[3] = arguments[0].toTensor().scalar_type();
        }
        run_as_on_cpu(op, stack);
        if (narrow)
            stack->back() = stack->back().toTensor().to(*narrow);
    }

    void take_results(Stack &stack, size_t count, Twins &twins, c10::Device device,
                      Operands &operands) const
    {
        for (size_t i = stack.size() - count; i < stack.size(); i++) {
            change_tensors(stack[i], [&](const at::Tensor &host) {
                if (is_copy_)
                    return operands[0].tensor;
                bool is_new = false;
                at::Tensor result = twins.result(host, device, is_new);
                if (is_new)
                    operands.push_back({result, true});
                return result;
            });
        }
    }

    std::string name_;
    bool is_copy_, is_composite_, uses_values_, indexes_, puts_, gives_number_, waits_first_;
    bool widens_, narrows_;
    int generator_at_, output_size_at_, check_errors_at_; // -1 for none
};

void record_stream_kernel(const OperatorHandle &, Stack *stack)
{
    c10::Stream stream = torch::jit::pop(*stack).toStream();
    record_stream(torch::jit::pop(*stack).toTensor().storage().data_ptr(), stream);
}

void refuse(const OperatorHandle &op, Stack *)
{
    TORCH_CHECK_NOT_IMPLEMENTED(false, "a virtual GPU has no kernel for ", op.operator_name());
}

bool is_view(const OperatorHandle &op)
{
    if (is_among(op, USE_NO_VALUES))
        return false;
    const std::vector<c10::Argument> &formals = op.schema().arguments();
    return op.hasTag(at::Tag::inplace_view) ||
           std::any_of(formals.begin(), formals.end(), [](const c10::Argument &formal) {
               return formal.alias_info() && !formal.alias_info()->isWrite();
           });
}

bool gives_values(const OperatorHandle &op)
{
    const std::vector<c10::Argument> &results = op.schema().returns();
    return op.schema().is_mutable() || op.hasTag(at::Tag::data_dependent_output) ||
           std::any_of(results.begin(), results.end(), [](const c10::Argument &result) {
               return result.type()->str().find("Tensor") != std::string::npos;
           });
}

// A composite runs whole on the host, which is faster and picks the CPU's algorithms; unless it
// makes tensors on a device, or draws from a generator that it cannot be given.
bool runs_on_twins(const OperatorHandle &op)
{
    if (is_view(op) || is_among(op, WORK_ON_ANY_DEVICE))
        return false;
    bool draws_unseen =
        op.hasTag(at::Tag::nondeterministic_seeded) && !has_argument(op, "generator");
    return op.hasKernelForDispatchKey(DispatchKey::CPU) ||
           (op.hasKernelForDispatchKey(DispatchKey::CompositeExplicitAutograd) &&
            gives_values(op) && !has_argument(op, "device") && !draws_unseen);
}

bool is_composite(const OperatorHandle &op)
{
    return op.hasKernelForDispatchKey(DispatchKey::CompositeImplicitAutograd) ||
           op.hasKernelForDispatchKey(DispatchKey::CompositeExplicitAutograd) ||
           op.hasKernelForDispatchKey(DispatchKey::CompositeExplicitAutogradNonFunctional);
}

// A CUDA build of PyTorch has kernels of its own, none of which may be left to run.
std::optional<torch::CppFunction> kernel_for(const OperatorHandle &op)
{
    using torch::CppFunction;
    if (short_name(op) == "record_stream")
        return CppFunction::makeFromBoxedFunction<record_stream_kernel>();
    if (runs_on_twins(op))
        return CppFunction::makeFromBoxedFunctor(std::make_unique<Kernel>(op));
    bool has_cuda = op.hasKernelForDispatchKey(DispatchKey::CUDA);
    if (op.hasKernelForDispatchKey(DispatchKey::CPU) || (has_cuda && is_composite(op)))
        return CppFunction::makeFromBoxedFunction<run_as_on_cpu>();
    if (is_composite(op))
        return std::nullopt;
    return CppFunction::makeFromBoxedFunction<refuse>();
}

struct Silence final : c10::WarningHandler {
    void process(const c10::Warning &) override
    {
    }
};

} // namespace

void install_operators(const char *left_out)
{
    static auto &library =
        *new torch::Library(torch::Library::IMPL, "aten", DispatchKey::CUDA, __FILE__, __LINE__);
    Silence silence; // about each kernel that is replaced
    c10::WarningUtils::WarningHandlerGuard silenced(&silence);
    for (const c10::OperatorName &name : c10::Dispatcher::singleton().getAllOpNames()) {
        std::optional<OperatorHandle> op = c10::Dispatcher::singleton().findSchema(name);
        std::string full_name = c10::toString(name);
        if (!op || name.getNamespace() != "aten" ||
            std::strstr(left_out, (" " + full_name + " ").c_str()))
            continue;
        if (std::optional<torch::CppFunction> kernel = kernel_for(*op))
            library.impl(full_name.c_str(), std::move(*kernel));
    }
}

} // namespace vgpu
