// The layers in C++. Each takes an operator's qualified name, as in "myops::swiglu", and that
// operator's arguments. Parameters that are left out have their defaults.
#pragma once

#include <myops/api/invoke.h>

namespace myops {

// linear(op(arguments).flatten(-feature_dims), weight, bias), which keeps no activation.
MYOPS_API at::Tensor activated_linear(std::string_view op, c10::ArrayRef<Parameter> arguments,
                                      const at::Tensor& weight, const at::Tensor& bias = {},
                                      int64_t feature_dims = 1);

// The first argument holds both of the operator's inputs.
MYOPS_API at::Tensor packed(std::string_view op, c10::ArrayRef<Parameter> arguments,
                            int64_t dim = -1, bool interleaved = false, bool gate_first = true);

// On [batch, channels, time]. A filter that is undefined is BigVGAN's.
MYOPS_API at::Tensor anti_aliased(std::string_view op, c10::ArrayRef<Parameter> arguments,
                                  const at::Tensor& up_filter = {},
                                  const at::Tensor& down_filter = {});

}  // namespace myops
