// The detection operators in C++. All of them call through the dispatcher.
#pragma once

#include <ATen/core/Tensor.h>
#include <myops/formula/compiler.h>
#include <torch/arg.h>
#include <torch/expanding_array.h>
#include <torch/nn/cloneable.h>
#include <torch/nn/pimpl.h>

namespace myops {

// `boxes` is [K, 5]: a batch index, then x1, y1, x2, y2.
MYOPS_API at::Tensor roi_align(const at::Tensor& input, const at::Tensor& boxes,
                               torch::ExpandingArray<2> output_size, double spatial_scale = 1,
                               int64_t sampling_ratio = -1, bool aligned = false);

// `req` is "write", "inplace", "add" or "null". The last two need `out`.
MYOPS_API at::Tensor rpn_inv_normalize(const at::Tensor& deltas, c10::ArrayRef<double> mean,
                                       c10::ArrayRef<double> std, const at::Tensor& out = {},
                                       std::string_view req = "write");

namespace nn {

struct RoIAlignOptions {
  RoIAlignOptions(torch::ExpandingArray<2> output_size) : output_size_(output_size) {}

  TORCH_ARG(torch::ExpandingArray<2>, output_size);
  TORCH_ARG(double, spatial_scale) = 1;
  TORCH_ARG(int64_t, sampling_ratio) = -1;
  TORCH_ARG(bool, aligned) = false;
};

struct RpnInvNormalizeOptions {
  RpnInvNormalizeOptions(std::vector<double> mean, std::vector<double> deviation)
      : mean_(std::move(mean)), std_(std::move(deviation)) {}

  TORCH_ARG(std::vector<double>, mean);
  TORCH_ARG(std::vector<double>, std);
  TORCH_ARG(bool, inplace) = false;
};

namespace functional {

using RoIAlignFuncOptions = RoIAlignOptions;
using RpnInvNormalizeFuncOptions = RpnInvNormalizeOptions;

inline at::Tensor roi_align(const at::Tensor& input, const at::Tensor& boxes,
                            const RoIAlignFuncOptions& options) {
  return myops::roi_align(input, boxes, options.output_size(), options.spatial_scale(),
                          options.sampling_ratio(), options.aligned());
}

inline at::Tensor rpn_inv_normalize(const at::Tensor& deltas,
                                    const RpnInvNormalizeFuncOptions& options) {
  return myops::rpn_inv_normalize(deltas, options.mean(), options.std(), {},
                                  options.inplace() ? "inplace" : "write");
}

}  // namespace functional

struct RoIAlignImpl : torch::nn::Cloneable<RoIAlignImpl> {
  explicit RoIAlignImpl(const RoIAlignOptions& given) : options(given) {}

  at::Tensor forward(const at::Tensor& input, const at::Tensor& boxes) {
    return functional::roi_align(input, boxes, options);
  }
  void reset() override {}
  void pretty_print(std::ostream& stream) const override {
    stream << "myops::nn::RoIAlign(output_size=" << options.output_size()
           << ", spatial_scale=" << options.spatial_scale()
           << ", sampling_ratio=" << options.sampling_ratio()
           << ", aligned=" << (options.aligned() ? "true)" : "false)");
  }

  RoIAlignOptions options;
};
TORCH_MODULE(RoIAlign);

struct RpnInvNormalizeImpl : torch::nn::Cloneable<RpnInvNormalizeImpl> {
  explicit RpnInvNormalizeImpl(RpnInvNormalizeOptions given) : options(std::move(given)) {}

  at::Tensor forward(const at::Tensor& deltas) {
    return functional::rpn_inv_normalize(deltas, options);
  }
  void reset() override {}
  void pretty_print(std::ostream& stream) const override {
    stream << "myops::nn::RpnInvNormalize(mean=" << c10::ArrayRef(options.mean())
           << ", std=" << c10::ArrayRef(options.std())
           << (options.inplace() ? ", inplace=true)" : ")");
  }

  RpnInvNormalizeOptions options;
};
TORCH_MODULE(RpnInvNormalize);

}  // namespace nn
}  // namespace myops
