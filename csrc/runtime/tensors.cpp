#include <ATen/EmptyTensor.h>
#include <ATen/ops/empty_strided.h>
#include <c10/util/env.h>
#include <myops/runtime/tensors.h>

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace myops {

void advise_huge_pages([[maybe_unused]] const at::Tensor& tensor) {
#ifdef MADV_HUGEPAGE
  constexpr size_t kHugePage = 2 << 20;
  constexpr size_t kLarge = 4 * kHugePage;
  if (tensor.nbytes() < kLarge) return;
  static const bool enabled = c10::utils::check_env("MYOPS_HUGE_PAGES").value_or(true);
  void* begin = tensor.data_ptr();
  size_t length = tensor.nbytes();
  if (enabled && std::align(kHugePage, kHugePage, begin, length) != nullptr) {
    madvise(begin, length - length % kHugePage, MADV_HUGEPAGE);  // Only advice; it may be refused.
  }
#endif
}

std::string_view name_of(at::ScalarType type) {
  static const auto names = [] {
    std::array<std::string, static_cast<size_t>(at::ScalarType::Undefined)> all;
    for (size_t i = 0; i < all.size(); ++i) {
      all[i] = c10::getDtypeNames(static_cast<at::ScalarType>(i)).first;
    }
    return all;
  }();
  return names.at(static_cast<size_t>(type));
}

void check_dense(const at::Tensor& tensor, std::string_view op, std::string_view argument) {
  TORCH_CHECK(tensor.defined(), op, ": ", argument, " must be a tensor, but it is undefined");
  TORCH_CHECK(!tensor.is_nested(), op, ": ", argument,
              " must not be a nested tensor. Apply the operator to its values()");
  TORCH_CHECK(tensor.layout() == at::kStrided, op, ": ", argument,
              " must be a dense tensor, not a sparse or opaque one, but its layout is ",
              tensor.layout());
  TORCH_CHECK(!tensor.is_quantized(), op, ": ", argument, " must not be quantized, but it is ",
              name_of(tensor.scalar_type()));
}

void* data_of(const at::Tensor& tensor, std::string_view op) {
  TORCH_CHECK(tensor.numel() == 0 || tensor.storage().data() != nullptr, op, ": a tensor of shape ",
              tensor.sizes(), " has no memory. Has its storage been freed?");
  // Asking for a mutable pointer would copy a copy-on-write source.
  return const_cast<void*>(tensor.const_data_ptr());
}

at::Tensor allocate(at::IntArrayRef sizes, at::IntArrayRef strides, at::ScalarType type,
                    c10::Device device) {
  if (!device.is_cpu()) return at::empty_strided(sizes, strides, at::device(device).dtype(type));
  at::Tensor tensor = at::detail::empty_strided_cpu(sizes, strides, type);
  advise_huge_pages(tensor);
  return tensor;
}

bool is_channels_last(const at::Tensor& tensor) {
  const c10::SymInt& stride = tensor.sym_strides()[1];
  return TORCH_GUARD_OR_FALSE(stride.sym_gt(0)) &&
         TORCH_GUARD_OR_FALSE(stride.sym_lt(tensor.sym_strides()[3]));
}

}  // namespace myops
