// The base of every activation module. CMake writes each operator's own class from its signature.
#pragma once

#include <myops/api/invoke.h>
#include <myops/api/options.h>
#include <torch/arg.h>
#include <torch/nn/cloneable.h>
#include <torch/nn/pimpl.h>
#include <torch/utils.h>

#include <algorithm>
#include <ostream>

namespace myops::nn {

// Derived has a static `op()`, its `kName` and `kInputs`, and `for_each_parameter(self, visit)`,
// which calls `visit(name, value, initial, tensor)`. A parameter that follows another has no value,
// and its initial value is the other's. A tensor is defined only if its parameter is learned.
template <class Derived, class Options>
class ActivationImpl : public torch::nn::Cloneable<Derived> {
 public:
  void reset() override {
    const auto channels = options.channels();
    TORCH_CHECK_VALUE(channels.value_or(1) >= 1, Derived::kName,
                      ": channels must be at least 1, but got ", channels.value_or(1));
    std::vector<std::string> unknown = options.learned_names();
    for_each_parameter([&](const char* name, std::optional<double> value, double /*initial*/,
                           at::Tensor& tensor) {
      const auto named = std::remove(unknown.begin(), unknown.end(), name);
      const bool learned = named != unknown.end() || (options.learns_all() && value.has_value());
      unknown.erase(named, unknown.end());
      if (!learned) {
        tensor = at::Tensor();
      } else if (!this->named_parameters(/*recurse=*/false).contains(name)) {
        tensor = this->register_parameter(name, torch::empty({channels.value_or(1)}));
      }
    });
    TORCH_CHECK_VALUE(unknown.empty(), Derived::kName, ": learnable names '", unknown.front(),
                      "', which is not one of its parameters");
    if (options.learnable()) check_values();
    reset_parameters();
  }

  // Gives each learned parameter its value from the options.
  void reset_parameters() {
    const torch::NoGradGuard no_grad;
    for_each_parameter(
        [](const char* /*name*/, auto /*value*/, double initial, at::Tensor& tensor) {
          if (tensor.defined()) tensor.fill_(initial);
        });
  }

  void pretty_print(std::ostream& stream) const override {
    const char* separator = "";
    const auto next = [&]() -> std::ostream& { return stream << std::exchange(separator, ", "); };
    std::string learned;
    stream << Derived::kName << '(';
    Derived::for_each_parameter(
        static_cast<const Derived&>(*this),
        [&](const char* name, std::optional<double> value, double, const at::Tensor& tensor) {
          if (value) next() << name << '=' << *value;
          if (tensor.defined()) learned += (learned.empty() ? "" : ", ") + std::string(name);
        });
    if (!learned.empty()) next() << "learnable={" << learned << '}';
    if (const auto channels = options.channels()) {
      next() << "channels=" << *channels << ", dim=" << options.dim();
    }
    if (options.inplace()) next() << "inplace=true";
    stream << ')';
  }

  Options options;

 protected:
  at::Tensor activate(std::vector<Parameter> arguments) {
    const at::Tensor input = arguments.front().value.toTensor();
    const std::vector<int64_t> shape = parameter_shape(input);
    for_each_parameter([&](const char* /*name*/, std::optional<double> value, double /*initial*/,
                           const at::Tensor& tensor) {
      if (!tensor.defined()) {
        arguments.emplace_back(value);
      } else {
        arguments.emplace_back(shape.size() == 1 ? tensor : tensor.view(shape));
      }
    });
    return pointwise::invoke(Derived::op(), arguments,
                             options.inplace() ? Writes::in_place : Writes::fresh);
  }

 private:
  friend Derived;
  explicit ActivationImpl(Options given) : options(std::move(given)) {}

  template <class Visit>
  void for_each_parameter(Visit visit) {
    Derived::for_each_parameter(static_cast<Derived&>(*this), visit);
  }

  // Once they are tensors, nothing checks the numbers.
  void check_values() {
    std::vector<Parameter> arguments(Derived::kInputs, at::empty({0}, at::kDouble));
    for_each_parameter([&](const char* /*name*/, std::optional<double> value, double /*initial*/,
                           const at::Tensor& /*tensor*/) { arguments.emplace_back(value); });
    pointwise::invoke(Derived::op(), arguments);
  }

  [[nodiscard]] std::vector<int64_t> parameter_shape(const at::Tensor& input) const {
    const auto channels = options.channels();
    if (!channels) return std::vector<int64_t>(input.dim() == 0 ? 0 : 1, 1);
    const int64_t axis = options.dim() + (options.dim() < 0 ? input.dim() : 0);
    TORCH_CHECK_VALUE(axis >= 0 && axis < input.dim() && input.size(axis) == *channels,
                      Derived::kName, ": expected channels=", *channels,
                      " along dim=", options.dim(), ", but the input has the shape ",
                      input.sizes());
    std::vector<int64_t> shape(input.dim() - axis, 1);
    shape.front() = *channels;
    return shape;
  }
};

// The functional forms take a module's Options, but have nowhere to keep what is learned.
template <class Options>
Writes functional_writes(const char* name, const Options& options) {
  TORCH_CHECK_VALUE(!options.learnable(), name,
                    ": a functional form cannot learn. Use the module, or pass tensors to the "
                    "plain function");
  return options.inplace() ? Writes::in_place : Writes::fresh;
}

}  // namespace myops::nn
