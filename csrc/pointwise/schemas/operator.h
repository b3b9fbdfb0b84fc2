// A public operator: its overloads, their schemas, and its current formula.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/Synchronized.h>
#include <myops/api/invoke.h>
#include <myops/pointwise/execution/pass.h>

#include <deque>

namespace myops::pointwise {

// How an overload takes its parameters.
enum class Parameters : uint8_t { numbers, tensors, mixed };

struct Overload {
  Overload(const Operator& op, Parameters parameters, Writes writes)
      : op(op), parameters(parameters), writes(writes) {}

  [[nodiscard]] MYOPS_API std::string name() const;  // "gaussian_.Tensor"
  [[nodiscard]] std::string schema() const;
  [[nodiscard]] MYOPS_API int argument_count() const;
  // The dispatcher takes at most 64 arguments, so a wide formula lacks some overloads. One of
  // several results has only the functional ones.
  [[nodiscard]] MYOPS_API bool exists() const;
  [[nodiscard]] const c10::OperatorHandle& handle() const;

  // From one value for each name in the signature to the overload's arguments, and back.
  [[nodiscard]] torch::jit::Stack pack(c10::ArrayRef<Parameter> values,
                                       const at::Tensor& out) const;
  [[nodiscard]] const c10::IValue& value_at(int position, c10::ArrayRef<c10::IValue> packed) const;

  // Replaces the overload's arguments on the stack with its result.
  void return_on(torch::jit::Stack& stack, at::Tensor result) const;
  void return_on(torch::jit::Stack& stack, Tensors results) const;
  // Those that a call has left there.
  [[nodiscard]] Tensors results_on(const torch::jit::Stack& stack) const;

  const Operator& op;
  const Parameters parameters;
  const Writes writes;

 private:
  mutable std::once_flag found_;
  mutable std::optional<c10::OperatorHandle> handle_;
};

class Operator {
 public:
  // Operators are never destroyed, since the dispatcher's kernels point at them.
  static Operator& define(const FormulaPointer& formula);
  static Operator* find(std::string_view name);  // "myops::gaussian"; null if there is none.
  static std::vector<std::string> names();

  [[nodiscard]] FormulaPointer formula() const {
    return formula_.withLock([](const FormulaPointer& current) { return current; });
  }
  void redefine(FormulaPointer formula) {
    formula_.withLock([&](FormulaPointer& current) { current.swap(formula); });
  }

  // The overload for a call, by whether some parameters are tensors and some are numbers.
  [[nodiscard]] const Overload& choose(bool tensors, bool numbers, Writes writes) const {
    if (!tensors || signature.size == signature.inputs)
      return overload(Parameters::numbers, writes);
    return overload(numbers ? Parameters::mixed : Parameters::tensors, writes);
  }

  [[nodiscard]] const std::deque<Overload>& overloads() const { return overloads_; }
  [[nodiscard]] const Overload& overload(Parameters parameters, Writes writes) const {
    return overloads_[3 * static_cast<int>(parameters) + static_cast<int>(writes)];
  }

  const std::string qualified_name;
  const std::string library;
  const std::string signature_text;  // It never changes.
  const formula::Signature signature{signature_text};
  const int results;
  const bool is_pointwise;  // If it is, so is each formula that it gets.

 private:
  explicit Operator(const FormulaPointer& formula);

  c10::Synchronized<FormulaPointer> formula_;
  std::deque<Overload> overloads_;
};

}  // namespace myops::pointwise
