#include <ATen/core/dispatch/Dispatcher.h>
#include <myops/api/detection.h>

namespace myops {
namespace {

at::Tensor call_by_name(const char* name, const char* overload, torch::jit::Stack arguments) {
  c10::Dispatcher::singleton().findSchemaOrThrow(name, overload).callBoxed(arguments);
  return arguments.back().toTensor();
}

}  // namespace

at::Tensor roi_align(const at::Tensor& input, const at::Tensor& boxes,
                     torch::ExpandingArray<2> output_size, double spatial_scale,
                     int64_t sampling_ratio, bool aligned) {
  return call_by_name(
      "myops::roi_align", "",
      {input, boxes, spatial_scale, (*output_size)[0], (*output_size)[1], sampling_ratio, aligned});
}

at::Tensor rpn_inv_normalize(const at::Tensor& deltas, c10::ArrayRef<double> mean,
                             c10::ArrayRef<double> std, const at::Tensor& out,
                             std::string_view req) {
  constexpr const char* kName = "myops::rpn_inv_normalize";
  TORCH_CHECK_VALUE(req == "write" || req == "inplace" || req == "add" || req == "null", kName,
                    ": req must be 'write', 'inplace', 'add' or 'null', but got '", req, "'");
  if (req == "inplace") {
    TORCH_CHECK_VALUE(!out.defined() || out.is_same(deltas), kName,
                      ": req='inplace' overwrites deltas, so it takes no other out");
    return call_by_name("myops::rpn_inv_normalize_", "", {deltas, mean, std});
  }
  if (req == "write" && !out.defined()) return call_by_name(kName, "", {deltas, mean, std});
  TORCH_CHECK_VALUE(out.defined(), kName, ": req='", req, "' needs out");
  if (req == "null") {
    call_by_name(kName, "", {deltas.to(at::kMeta), mean, std});  // Only for its checks.
    return out;
  }
  return call_by_name(kName, req == "add" ? "accumulate" : "out", {deltas, mean, std, out});
}

}  // namespace myops
