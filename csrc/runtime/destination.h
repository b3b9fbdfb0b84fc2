// The checks that an in-place or out form makes before it writes anything.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <string_view>

namespace myops {

struct Destination {
  // Refuses a tensor that cannot hold such a result, whatever its shape.
  void check_can_hold(at::ScalarType type, c10::Device device) const;

  // Refuses a source that is known to overlap it in part. Returns whether each element can be
  // written as soon as it is computed; if not, the result must go through a temporary.
  [[nodiscard]] bool check_overlap(const at::Tensor& source, std::string_view source_name) const;

  // Gives an `out` of another shape the result's, with the warning that built-ins give.
  void resize(c10::SymIntArrayRef shape, c10::SymIntArrayRef dense_strides) const;

  std::string_view op;
  std::string_view name;
  const at::Tensor& tensor;
};

// How a Functionalize kernel writes. `copy_` would leave an aten::copy, which has no derivative.
void assign_functionally(const at::Tensor& destination, const at::Tensor& value);

// The ADInplaceOrView kernel of any operator that writes its first or its last argument.
void version_kernel(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                    torch::jit::Stack* stack);

}  // namespace myops
