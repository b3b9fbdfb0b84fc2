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

// What a layer needs of an activation module.
class FormulaModule {
 public:
  virtual ~FormulaModule() = default;

  [[nodiscard]] virtual const std::string& operator_name() const = 0;
  virtual void append_parameters(std::vector<Parameter>& arguments, const at::Tensor& input) = 0;
};

// Derived has a static `op()`, its `kName` and `kInputs`, `leader_of(name)`,
// and `for_each_parameter(self, visit)`,
// which calls `visit(name, value, initial, tensor)`. A parameter that follows another has no value,
// and its initial value is the other's. A tensor is defined only if its parameter is learned, or
// was given as a tensor. If it is not learned it stays out of archives, as a number does.
template <class Derived, class Options>
class ActivationImpl : public torch::nn::Cloneable<Derived>, public FormulaModule {
 public:
  void reset() override {
    const auto channels = options.channels();
    TORCH_CHECK_VALUE(channels.value_or(1) >= 1, Derived::kName,
                      ": channels must be at least 1, but got ", channels.value_or(1));
    std::vector<std::string> unknown = options.learned_names();
    for_each_parameter([&](const char* name, std::optional<double> value, double /*initial*/,
                           at::Tensor& tensor) {
      const at::Tensor given = initial_tensor_of(name, value);
      const bool has_value = value.has_value() || options.initial_tensor(name).defined();
      const auto named = std::remove(unknown.begin(), unknown.end(), name);
      const bool learned = named != unknown.end() || (options.learns_all() && has_value);
      unknown.erase(named, unknown.end());
      if (!learned) {
        tensor = given.defined() && has_value ? torch::empty_like(given) : at::Tensor();
      } else if (!this->named_parameters(/*recurse=*/false).contains(name)) {
        tensor =
            this->register_parameter(name, given.defined() ? torch::empty_like(given)
                                                           : torch::empty({channels.value_or(1)}));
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
    for_each_parameter([&](const char* name, auto value, double initial, at::Tensor& tensor) {
      if (!tensor.defined()) return;
      const at::Tensor given = initial_tensor_of(name, value);
      given.defined() ? tensor.copy_(given) : tensor.fill_(initial);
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
          if (options.initial_tensor(name).defined()) {
            next() << name << "=tensor of shape " << tensor.sizes();
          } else if (value) {
            next() << name << '=' << *value;
          }
          if (this->named_parameters(/*recurse=*/false).contains(name))
            learned += (learned.empty() ? "" : ", ") + std::string(name);
        });
    if (!learned.empty()) next() << "learnable={" << learned << '}';
    if (const auto channels = options.channels()) {
      next() << "channels=" << *channels << ", dim=" << options.dim();
    }
    if (options.inplace()) next() << "inplace=true";
    stream << ')';
  }

  [[nodiscard]] const std::string& operator_name() const final {
    return pointwise::qualified_name_of(Derived::op());
  }

  void append_parameters(std::vector<Parameter>& arguments, const at::Tensor& input) final {
    if (const auto channels = options.channels()) check_channels(input, *channels);
    for_each_parameter(
        [&](const char* name, std::optional<double> value, double /*initial*/, at::Tensor& tensor) {
          if (!tensor.defined()) {
            arguments.emplace_back(value);
            return;
          }
          // `to` moves only what is registered, and what is registered would be saved.
          const bool strays = tensor.device() != input.device() &&
                              !this->named_parameters(/*recurse=*/false).contains(name);
          if (strays) tensor = tensor.to(input.device());
          arguments.emplace_back(along_dim(tensor, input));
        });
  }

  Options options;

 protected:
  template <size_t kResults = 1>
  pointwise::Results<kResults> activate(std::vector<Parameter> arguments) {
    append_parameters(arguments, at::Tensor(arguments.front().value.toTensor()));
    return pointwise::invoke_for<kResults>(
        Derived::op(), arguments, options.inplace() ? Writes::in_place : Writes::functional);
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
    std::vector<Parameter> arguments;
    for_each_parameter([&](const char* /*name*/, std::optional<double> value, double /*initial*/,
                           const at::Tensor& /*tensor*/) { arguments.emplace_back(value); });
    pointwise::check_numbers(Derived::op(), arguments);
  }

  // A parameter with no value of its own starts as the one that it follows.
  [[nodiscard]] at::Tensor initial_tensor_of(const char* name, std::optional<double> value) const {
    const at::Tensor own = options.initial_tensor(name);
    return own.defined() || value ? own : options.initial_tensor(Derived::leader_of(name));
  }

  // Returns the axis that `dim` names.
  int64_t check_channels(const at::Tensor& input, int64_t channels) const {
    const int64_t axis = options.dim() + (options.dim() < 0 ? input.dim() : 0);
    TORCH_CHECK_VALUE(axis >= 0 && axis < input.dim() && input.size(axis) == channels,
                      Derived::kName, ": expected channels=", channels,
                      " along dim=", options.dim(), ", but the input has the shape ",
                      input.sizes());
    return axis;
  }

  // One axis lies along `dim`. More axes broadcast as they are.
  [[nodiscard]] at::Tensor along_dim(const at::Tensor& tensor, const at::Tensor& input) const {
    if (tensor.dim() != 1) return tensor;
    if (tensor.size(0) == 1) return input.dim() == 0 ? tensor.squeeze(0) : tensor;
    std::vector<int64_t> shape(input.dim() - check_channels(input, tensor.size(0)), 1);
    shape.front() = tensor.size(0);
    return shape.size() == 1 ? tensor : tensor.view(shape);
  }
};

// The functional forms take a module's Options, but have nowhere to keep what is learned.
template <class Options>
Writes functional_writes(const char* name, const Options& options) {
  TORCH_CHECK_VALUE(!options.learnable(), name,
                    ": a functional form cannot learn. Use the module, or pass tensors to the "
                    "plain function");
  return options.inplace() ? Writes::in_place : Writes::functional;
}

}  // namespace myops::nn
