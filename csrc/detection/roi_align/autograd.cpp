// roi_align and its backward are each other's transpose.
#include <myops/detection/linear.h>
#include <myops/runtime/tensors.h>
#include <torch/library.h>

namespace myops::detection {
namespace {

using Arguments = c10::ArrayRef<c10::IValue>;

LinearMap same_call(const char* op, Arguments given, size_t sizes) {
  LinearMap map{op, given[1].toTensor(), {given[2]}, {}, given.slice(3 + sizes).vec()};
  for (const c10::IValue& size : given.slice(3, sizes)) map.sizes.push_back(size.toSymInt());
  return map;
}

Derivatives of_roi_align(Arguments given) {
  const at::Tensor& input = given[0].toTensor();
  return {"RoiAlignBackward",
          same_call("myops::roi_align", given, 2),
          {"myops::_roi_align_backward",
           given[1].toTensor(),
           {given[2]},
           {input.sym_size(0), input.sym_size(2), input.sym_size(3)},
           {given[5], given[6], is_channels_last(input)}}};
}

Derivatives of_roi_align_backward(Arguments given) {
  const at::Tensor& gradient = given[0].toTensor();
  return {"RoiAlignBackwardBackward",
          same_call("myops::_roi_align_backward", given, 3),
          {"myops::roi_align",
           given[1].toTensor(),
           {given[2]},
           {gradient.sym_size(2), gradient.sym_size(3)},
           {given[6], given[7]}}};
}

TORCH_LIBRARY_IMPL(myops, Autograd, library) {
  library.impl("roi_align",
               torch::CppFunction::makeFromBoxedFunction<linear_kernel<of_roi_align>>());
  library.impl("_roi_align_backward",
               torch::CppFunction::makeFromBoxedFunction<linear_kernel<of_roi_align_backward>>());
}

}  // namespace
}  // namespace myops::detection
