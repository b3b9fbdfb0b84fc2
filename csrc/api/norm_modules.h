// RMSNorm and LayerNorm, with the arguments and the parameters of their namesakes in Python's
// torch.nn.
#pragma once

#include <myops/api/module.h>
#include <torch/nn/options/normalization.h>

#include <limits>

namespace myops::nn {

struct RMSNormOptions {
  RMSNormOptions(std::vector<int64_t> normalized_shape)
      : normalized_shape_(std::move(normalized_shape)) {}

  TORCH_ARG(std::vector<int64_t>, normalized_shape);
  // With none, it is the machine epsilon of the type that is computed in.
  TORCH_ARG(std::optional<double>, eps) = std::nullopt;
  TORCH_ARG(bool, elementwise_affine) = true;
};

struct LayerNormOptions {
  LayerNormOptions(std::vector<int64_t> normalized_shape)
      : normalized_shape_(std::move(normalized_shape)) {}
  LayerNormOptions(const torch::nn::LayerNormOptions& other)
      : normalized_shape_(other.normalized_shape()),
        eps_(other.eps()),
        elementwise_affine_(other.elementwise_affine()) {}

  TORCH_ARG(std::vector<int64_t>, normalized_shape);
  TORCH_ARG(double, eps) = 1e-5;
  TORCH_ARG(bool, elementwise_affine) = true;
  TORCH_ARG(bool, bias) = true;
};

// Derived has a static `kName` and `kOperator`.
template <class Derived, class Options>
class NormImpl : public torch::nn::Cloneable<Derived> {
 public:
  void pretty_print(std::ostream& stream) const override {
    stream << Derived::kName << '(' << at::IntArrayRef(options.normalized_shape());
    if (const std::optional<double> eps = options.eps()) stream << ", eps=" << *eps;
    stream << ", elementwise_affine=" << (options.elementwise_affine() ? "true)" : "false)");
  }

  Options options;
  at::Tensor weight;  // Undefined without elementwise_affine.

 private:
  friend Derived;
  explicit NormImpl(Options given) : options(std::move(given)) {}

  at::Tensor make_parameter(const char* name, bool is_present) {
    const auto known = this->named_parameters(/*recurse=*/false);
    if (known.contains(name)) return known[name];
    return is_present ? this->register_parameter(name, torch::empty(options.normalized_shape()))
                      : at::Tensor();
  }

  static Parameter as_row(const at::Tensor& parameter, double if_absent) {
    return parameter.defined() ? Parameter(parameter.flatten()) : Parameter(if_absent);
  }

  // The normalised axes become one.
  [[nodiscard]] at::Tensor normalize(const at::Tensor& input,
                                     std::vector<Parameter> arguments) const {
    static const auto& op = pointwise::find_operator(Derived::kOperator);
    const at::IntArrayRef shape = options.normalized_shape();
    const auto first = input.dim() - static_cast<int64_t>(shape.size());
    TORCH_CHECK(!shape.empty() && first >= 0 && input.sizes().slice(first) == shape, Derived::kName,
                ": expected an input whose last axes are ", shape, ", but it has the shape ",
                input.sizes());
    arguments.insert(arguments.begin(), input.flatten(first));
    const at::Tensor rows = pointwise::invoke(op, arguments).contiguous();
    return shape.size() == 1 ? rows : rows.unflatten(-1, shape);
  }
};

class RMSNormImpl : public NormImpl<RMSNormImpl, RMSNormOptions> {
 public:
  explicit RMSNormImpl(std::vector<int64_t> normalized_shape)
      : RMSNormImpl(RMSNormOptions(std::move(normalized_shape))) {}
  explicit RMSNormImpl(RMSNormOptions given) : NormImpl(std::move(given)) { RMSNormImpl::reset(); }

  void reset() override {
    weight = make_parameter("weight", options.elementwise_affine());
    reset_parameters();
  }

  void reset_parameters() {
    if (weight.defined()) weight.detach().fill_(1);
  }

  at::Tensor forward(const at::Tensor& input) {
    const double least = input.scalar_type() == at::kDouble ? std::numeric_limits<double>::epsilon()
                                                            : std::numeric_limits<float>::epsilon();
    return normalize(input, {as_row(weight, 1), options.eps().value_or(least)});
  }

  static constexpr const char* kName = "myops::nn::RMSNorm";
  static constexpr const char* kOperator = "myops::rms_norm";
};

TORCH_MODULE(RMSNorm);

class LayerNormImpl : public NormImpl<LayerNormImpl, LayerNormOptions> {
 public:
  explicit LayerNormImpl(std::vector<int64_t> normalized_shape)
      : LayerNormImpl(LayerNormOptions(std::move(normalized_shape))) {}
  explicit LayerNormImpl(LayerNormOptions given) : NormImpl(std::move(given)) {
    LayerNormImpl::reset();
  }

  void reset() override {
    weight = make_parameter("weight", options.elementwise_affine());
    bias = make_parameter("bias", options.elementwise_affine() && options.bias());
    reset_parameters();
  }

  void reset_parameters() {
    if (weight.defined()) weight.detach().fill_(1);
    if (bias.defined()) bias.detach().zero_();
  }

  at::Tensor forward(const at::Tensor& input) {
    return normalize(input, {as_row(weight, 1), as_row(bias, 0), options.eps()});
  }

  static constexpr const char* kName = "myops::nn::LayerNorm";
  static constexpr const char* kOperator = "myops::layer_norm";

  at::Tensor bias;
};

TORCH_MODULE(LayerNorm);

}  // namespace myops::nn
