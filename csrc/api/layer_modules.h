// The layers' modules. All but RBFLinear take an activation module, such as myops::nn::Snake or one
// from myops_add_activations, and hold it under the name "activation".
#pragma once

#include <myops/api/layers.h>
#include <myops/api/module.h>
#include <torch/nn/modules/common.h>
#include <torch/nn/modules/container/any_module_holder.h>

#include <cmath>

namespace myops::nn {

// Any activation module.
class AnyActivation {
 public:
  template <std::derived_from<FormulaModule> Impl>
  AnyActivation(const torch::nn::ModuleHolder<Impl>& holder) : module_(holder.ptr()) {}

  // A module that is being cloned has no children yet, and must not share this one.
  void register_in(torch::nn::Module& owner, bool is_new) {
    if (owner.named_children().contains("activation")) return;
    module_ = owner.register_module("activation", is_new ? module_ : module_->clone());
  }

  [[nodiscard]] const std::string& op() const { return formula().operator_name(); }

  // `inputs`, then its parameters as they fit a tensor with the shape of `shaped`.
  [[nodiscard]] std::vector<Parameter> arguments(std::vector<Parameter> inputs,
                                                 const at::Tensor& shaped) const {
    formula().append_parameters(inputs, shaped);
    return inputs;
  }

  [[nodiscard]] std::vector<Parameter> arguments(const at::Tensor& input,
                                                 const at::Tensor& other) const {
    return other.defined() ? arguments({Parameter(input), Parameter(other)}, input)
                           : arguments(std::vector{Parameter(input)}, input);
  }

 private:
  [[nodiscard]] FormulaModule& formula() const { return dynamic_cast<FormulaModule&>(*module_); }

  std::shared_ptr<torch::nn::Module> module_;
};

// A weight and a bias as torch::nn::Linear keeps them.
struct LinearState {
  void register_in(torch::nn::Module& owner, int64_t in_features, int64_t out_features,
                   bool has_bias) {
    if (owner.named_parameters(/*recurse=*/false).contains("weight")) return;
    weight = owner.register_parameter("weight", torch::empty({out_features, in_features}));
    if (has_bias) bias = owner.register_parameter("bias", torch::empty({out_features}));
  }

  void reset_weight_and_bias() const {
    const torch::NoGradGuard no_grad;
    const double bound = weight.size(1) > 0 ? 1 / std::sqrt(weight.size(1)) : 0;
    weight.uniform_(-bound, bound);
    if (bias.defined()) bias.uniform_(-bound, bound);
  }

  at::Tensor weight, bias;
};

// In a torch::nn::Sequential, an activation of one input needs only that.
#define MYOPS_SECOND_INPUT_IS_OPTIONAL \
  FORWARD_HAS_DEFAULT_ARGS({1, torch::nn::AnyValue(at::Tensor())})

struct ActivatedLinearOptions {
  ActivatedLinearOptions(int64_t in_features, int64_t out_features)
      : in_features_(in_features), out_features_(out_features) {}

  TORCH_ARG(int64_t, in_features);
  TORCH_ARG(int64_t, out_features);
  TORCH_ARG(bool, bias) = true;
};

// NOLINTNEXTLINE(misc-multiple-inheritance): Cloneable must be a direct base.
class ActivatedLinearImpl : public torch::nn::Cloneable<ActivatedLinearImpl>, public LinearState {
 public:
  ActivatedLinearImpl(AnyActivation activation, const ActivatedLinearOptions& given)
      : options(given), activation_(std::move(activation)) {
    activation_.register_in(*this, /*is_new=*/true);
    reset();
  }
  ActivatedLinearImpl(AnyActivation activation, int64_t in_features, int64_t out_features)
      : ActivatedLinearImpl(std::move(activation), {in_features, out_features}) {}

  at::Tensor forward(const at::Tensor& input, const at::Tensor& other = {}) {
    return activated_linear(activation_.op(), activation_.arguments(input, other), weight, bias);
  }
  void reset() final {
    activation_.register_in(*this, /*is_new=*/false);
    register_in(*this, options.in_features(), options.out_features(), options.bias());
    reset_parameters();
  }
  void reset_parameters() { reset_weight_and_bias(); }
  void pretty_print(std::ostream& stream) const override {
    stream << "myops::nn::ActivatedLinear(in_features=" << options.in_features()
           << ", out_features=" << options.out_features()
           << ", bias=" << (options.bias() ? "true)" : "false)");
  }

  ActivatedLinearOptions options;

 protected:
  MYOPS_SECOND_INPUT_IS_OPTIONAL

 private:
  AnyActivation activation_;
};
TORCH_MODULE(ActivatedLinear);

struct RBFLinearOptions {
  RBFLinearOptions(int64_t in_features, int64_t out_features)
      : in_features_(in_features), out_features_(out_features) {}

  TORCH_ARG(int64_t, in_features);
  TORCH_ARG(int64_t, out_features);
  TORCH_ARG(int64_t, num_centers) = 8;
  TORCH_ARG(double, low) = -2;
  TORCH_ARG(double, high) = 2;
  TORCH_ARG(std::optional<double>, width);  // By default, the spacing of the centres.
  TORCH_ARG(bool, learnable) = false;
  TORCH_ARG(bool, bias) = true;
};

// NOLINTNEXTLINE(misc-multiple-inheritance): Cloneable must be a direct base.
class RBFLinearImpl : public torch::nn::Cloneable<RBFLinearImpl>, public LinearState {
 public:
  explicit RBFLinearImpl(const RBFLinearOptions& given) : options(given) { reset(); }
  RBFLinearImpl(int64_t in_features, int64_t out_features)
      : RBFLinearImpl(RBFLinearOptions(in_features, out_features)) {}

  at::Tensor forward(const at::Tensor& input) {
    TORCH_CHECK_VALUE(input.dim() > 0 && input.size(-1) == options.in_features(),
                      "myops::nn::RBFLinear: expected in_features=", options.in_features(),
                      ", but the input has the shape ", input.sizes());
    const at::ScalarType type = at::promote_types(weight.scalar_type(), at::kFloat);
    return activated_linear(
        "myops::gaussian",
        {input.unsqueeze(-1), options.learnable() ? centers : grid(weight.options().dtype(type)),
         options.learnable() ? Parameter(width) : Parameter(initial_width())},
        weight, bias, /*feature_dims=*/2);
  }
  void reset() final {
    TORCH_CHECK_VALUE(
        options.num_centers() >= 1 && std::isfinite(options.high() - options.low()) &&
            std::isfinite(initial_width()) && initial_width() > 0,
        "myops::nn::RBFLinear: it needs at least one centre, finite low and high, and a positive "
        "width, which by default is (high - low) / (num_centers - 1)");
    register_in(*this, options.in_features() * options.num_centers(), options.out_features(),
                options.bias());
    if (options.learnable() && !named_parameters(/*recurse=*/false).contains("centers")) {
      centers = register_parameter("centers", torch::empty({options.num_centers()}));
      width = register_parameter("width", torch::empty({1}));
    }
    reset_parameters();
  }
  void reset_parameters() {
    reset_weight_and_bias();
    if (!options.learnable()) return;
    const torch::NoGradGuard no_grad;
    centers.copy_(grid(at::kDouble));
    width.fill_(initial_width());
  }
  void pretty_print(std::ostream& stream) const override {
    stream << "myops::nn::RBFLinear(in_features=" << options.in_features()
           << ", out_features=" << options.out_features()
           << ", num_centers=" << options.num_centers() << ", low=" << options.low()
           << ", high=" << options.high() << ", width=" << initial_width()
           << ", learnable=" << (options.learnable() ? "true" : "false")
           << ", bias=" << (options.bias() ? "true)" : "false)");
  }

  RBFLinearOptions options;
  at::Tensor centers, width;  // Defined only if they are learned.

 private:
  [[nodiscard]] at::Tensor grid(at::TensorOptions where) const {
    return torch::linspace(options.low(), options.high(), options.num_centers(), where);
  }
  [[nodiscard]] double initial_width() const {
    return options.width().value_or((options.high() - options.low()) /
                                    static_cast<double>(options.num_centers() - 1));
  }
};
TORCH_MODULE(RBFLinear);

struct PackedOptions {
  TORCH_ARG(int64_t, dim) = -1;
  TORCH_ARG(bool, interleaved) = false;
  TORCH_ARG(bool, gate_first) = true;
};

class PackedImpl : public torch::nn::Cloneable<PackedImpl> {
 public:
  explicit PackedImpl(AnyActivation activation, const PackedOptions& given = {})
      : options(given), activation_(std::move(activation)) {
    activation_.register_in(*this, /*is_new=*/true);
  }

  at::Tensor forward(const at::Tensor& input) {
    const at::Tensor half = input.slice(options.dim(), 1, std::nullopt, 2);
    return packed(activation_.op(), activation_.arguments(std::vector{Parameter(input)}, half),
                  options.dim(), options.interleaved(), options.gate_first());
  }
  void reset() final { activation_.register_in(*this, /*is_new=*/false); }
  void pretty_print(std::ostream& stream) const override {
    stream << "myops::nn::Packed(dim=" << options.dim()
           << ", interleaved=" << (options.interleaved() ? "true" : "false")
           << ", gate_first=" << (options.gate_first() ? "true)" : "false)");
  }

  PackedOptions options;

 private:
  AnyActivation activation_;
};
TORCH_MODULE(Packed);

class AntiAliasedImpl : public torch::nn::Cloneable<AntiAliasedImpl> {
 public:
  explicit AntiAliasedImpl(AnyActivation activation) : activation_(std::move(activation)) {
    activation_.register_in(*this, /*is_new=*/true);
  }

  at::Tensor forward(const at::Tensor& input, const at::Tensor& other = {}) {
    return anti_aliased(activation_.op(), activation_.arguments(input, other));
  }
  void reset() final { activation_.register_in(*this, /*is_new=*/false); }
  void pretty_print(std::ostream& stream) const override { stream << "myops::nn::AntiAliased"; }

 protected:
  MYOPS_SECOND_INPUT_IS_OPTIONAL

 private:
  AnyActivation activation_;
};
TORCH_MODULE(AntiAliased);

#undef MYOPS_SECOND_INPUT_IS_OPTIONAL

}  // namespace myops::nn
