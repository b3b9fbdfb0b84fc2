// A public operator: its overloads, their schemas, and its current formula.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <myops/pointwise/glue/formula.h>
#include <myops/runtime/writes.h>

#include <atomic>
#include <deque>

namespace myops::pointwise {

class Operator;

// How an overload takes its parameters.
enum class Parameters : uint8_t { numbers, tensors, mixed };

struct Overload {
  Overload(const Operator& op, Parameters parameters, Writes writes)
      : op(op), parameters(parameters), writes(writes) {}

  [[nodiscard]] std::string name() const;  // "gaussian_.Tensor"
  [[nodiscard]] std::string schema() const;
  [[nodiscard]] int argument_count() const;
  [[nodiscard]] const c10::OperatorHandle& handle() const;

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
  static Operator& define(const std::string& library, const Definition& definition);
  static Operator* find(std::string_view name);  // "myops::gaussian"; null if there is none.

  [[nodiscard]] const Formula& formula() const { return *formula_; }
  void redefine(const Definition& definition);

  [[nodiscard]] const std::deque<Overload>& overloads() const { return overloads_; }
  [[nodiscard]] const Overload& overload(Parameters parameters, Writes writes) const {
    return overloads_[3 * static_cast<int>(parameters) + static_cast<int>(writes)];
  }

  const std::string library;
  const Signature signature;

 private:
  Operator(const std::string& library, const Definition& definition);

  std::atomic<const Formula*> formula_;
  std::deque<Overload> overloads_;
};

}  // namespace myops::pointwise
