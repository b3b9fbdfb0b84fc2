#include <ATen/FunctionalTensorWrapper.h>
#include <ATen/MemoryOverlap.h>
#include <c10/core/InferenceMode.h>
#include <myops/runtime/destination.h>
#include <myops/runtime/tensors.h>

#include <algorithm>
#include <span>

namespace myops {
namespace {

// Wrappers, fake and meta tensors have none, and their results are computed apart from them anyway.
bool has_memory(const at::Tensor& tensor) {
  return (tensor.is_cpu() || tensor.is_cuda()) && tensor.has_storage() &&
         tensor.storage().data() != nullptr && tensor.numel() > 0;
}

struct Extent {
  explicit Extent(const at::Tensor& tensor)
      : begin(reinterpret_cast<intptr_t>(tensor.const_data_ptr())),
        end(begin + tensor.element_size()) {
    for (int64_t axis = 0; axis < tensor.dim(); ++axis) {
      if (tensor.size(axis) == 1) continue;
      axes.emplace_back(tensor.stride(axis) * tensor.element_size(), tensor.size(axis));
      end += axes.back().first * (axes.back().second - 1);
    }
  }

  intptr_t begin;
  intptr_t end;
  c10::SmallVector<std::pair<int64_t, int64_t>, 6> axes;  // A stride in bytes, and a size.
};

// Whether two elements lie `distance` bytes apart. The axes are sorted by stride.
bool spans(std::span<const std::pair<int64_t, int64_t>> axes, int64_t distance) {
  if (axes.empty() || axes.back().first == 0) return distance == 0;
  const auto [stride, size] = axes.back();
  const int64_t steps = std::min(distance / stride, size - 1);
  const auto inner = axes.first(axes.size() - 1);
  return spans(inner, distance - steps * stride) || (steps + 1 < size && distance % stride != 0 &&
                                                     spans(inner, (steps + 1) * stride - distance));
}

}  // namespace

void Destination::check_can_hold(at::ScalarType type, c10::Device device) const {
  check_dense(tensor, op, name);
  TORCH_CHECK(at::canCast(type, tensor.scalar_type()), op, ": ", name, " is ",
              name_of(tensor.scalar_type()), ", which cannot hold a result of type ",
              name_of(type));
  TORCH_CHECK(tensor.device() == device, op, ": ", name, " is on ", tensor.device(),
              ", but the result is on ", device);
  TORCH_CHECK(!has_memory(tensor) || at::has_internal_overlap(tensor) != at::MemOverlap::Yes, op,
              ": several elements of ", name,
              " share one memory location, as in an expanded tensor. Clone it first");
}

bool Destination::check_overlap(const at::Tensor& source, std::string_view source_name) const {
  if (source.is_same(tensor) || !has_memory(tensor) || !has_memory(source)) return true;
  tensor.mutable_data_ptr();  // A copy-on-write tensor leaves the memory that it shares.
  Extent written(tensor);
  const Extent read(source);
  if (written.end <= read.begin || read.end <= written.begin) return true;
  const bool alike = written.axes == read.axes && tensor.element_size() == source.element_size();
  if (alike && written.begin == read.begin && tensor.sizes() == source.sizes()) return true;
  std::ranges::sort(written.axes);
  const bool certain =
      written.begin == read.begin ||
      (tensor.is_non_overlapping_and_dense() && source.is_non_overlapping_and_dense()) ||
      (alike && spans(written.axes, std::abs(written.begin - read.begin)));
  TORCH_CHECK(!certain, op, ": ", name, " partly overlaps ", source_name,
              " in memory. Clone one of them first");
  return false;
}

void Destination::resize(c10::SymIntArrayRef shape, c10::SymIntArrayRef dense_strides) const {
  if (TORCH_GUARD_OR_FALSE(tensor.sym_numel().sym_ne(0))) {
    TORCH_WARN(op, ": ", name, " was resized from ", tensor.sym_sizes(), " to ", shape,
               ". Resizing an output that has elements is deprecated in PyTorch; resize it to zero "
               "elements first");
  }
  tensor.resize__symint(shape);
  if (has_memory(tensor)) tensor.unsafeGetTensorImpl()->set_sizes_and_strides(shape, dense_strides);
}

void assign_functionally(const at::Tensor& destination, const at::Tensor& value) {
  namespace functional = at::functionalization::impl;
  if (!functional::isFunctionalTensor(destination)) {
    destination.copy_(value);
    return;
  }
  functional::replace_(destination, functional::isFunctionalTensor(value)
                                        ? functional::from_functional_tensor(value)
                                        : value);
  functional::commit_update(destination);
  functional::sync(destination);
}

void version_kernel(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                    torch::jit::Stack* stack) {
  const auto& declared = op.schema().arguments();
  const auto given = torch::jit::last(*stack, declared.size());
  const at::Tensor written =
      (declared.front().alias_info() ? given.front() : given.back()).toTensor();
  // Bumping the version would find this out too, but only after the write.
  TORCH_CHECK(!written.is_inference() || c10::InferenceMode::is_enabled(), op.schema().name(),
              ": Inplace update to inference tensor outside InferenceMode is not allowed. Clone it "
              "first");
  {
    const at::AutoDispatchBelowADInplaceOrView below;
    op.redispatchBoxed(keys & c10::after_ADInplaceOrView_keyset, stack);
  }
  written.unsafeGetTensorImpl()->bump_version();
  // A layer below may return a new wrapper, which would lack the history that `written` gets.
  stack->back() = written;
}

}  // namespace myops
