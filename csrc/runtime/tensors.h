// What every operator's glue needs of tensors and devices.
#pragma once

#include <ATen/core/Tensor.h>
#include <myops/formula/element.h>

#include <string_view>

namespace myops {

inline bool is_supported_float(at::ScalarType type) {
  return type == at::kFloat || type == at::kDouble || type == at::kHalf || type == at::kBFloat16;
}

inline ElementType element_type_of(at::ScalarType type) {
  if (type == at::kFloat) return ElementType::float32;
  if (type == at::kDouble) return ElementType::float64;
  return type == at::kHalf ? ElementType::float16 : ElementType::bfloat16;
}

inline at::ScalarType scalar_type_of(ElementType type) {
  constexpr at::ScalarType kTypes[] = {at::kFloat, at::kDouble, at::kHalf, at::kBFloat16};
  return kTypes[static_cast<int>(type)];
}

// 16-bit data is computed in float32.
inline at::ScalarType compute_type(at::ScalarType type) {
  return type == at::kHalf || type == at::kBFloat16 ? at::kFloat : type;
}

// The name that Python prints, without "torch.".
std::string_view name_of(at::ScalarType type);

// Refuses sparse, quantised and nested tensors.
void check_dense(const at::Tensor& tensor, std::string_view op, std::string_view argument);

// For the arguments of an internal operator, since a stored program may hold anything.
inline void check_fit(bool fits, std::string_view op) {
  TORCH_CHECK(fits, op, ": the arguments of an internal operator do not fit the formula");
}

// Of a tensor of rank 4. Unlike suggest_memory_format, it takes sizes that depend on data.
bool is_channels_last(const at::Tensor& tensor);

// A tensor's first element. Refuses one whose storage has been freed, as FSDP does between uses.
void* data_of(const at::Tensor& tensor, std::string_view op);

// On Linux a large, fresh CPU tensor is offered huge pages, since faulting it in 4 KiB at a time
// takes longer than filling it. MYOPS_HUGE_PAGES=0 turns that off.
void advise_huge_pages(const at::Tensor& tensor);

// A fresh, dense result, with that advice.
at::Tensor allocate(at::IntArrayRef sizes, at::IntArrayRef strides, at::ScalarType type,
                    c10::Device device);

}  // namespace myops
