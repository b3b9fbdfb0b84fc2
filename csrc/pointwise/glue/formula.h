// A formula at run time: its kernels, and the graphs of its derivatives.
#pragma once

#include <myops/formula/graph.h>
#include <myops/pointwise/definition.h>
#include <myops/pointwise/glue/signature.h>

#include <array>
#include <map>
#include <memory>
#include <mutex>

namespace myops::pointwise {

// How many times to differentiate in each argument.
using Orders = std::array<uint8_t, kMaxArguments>;

class Formula {
 public:
  // Formulas are never destroyed, since autograd graphs point at them.
  static const Formula& define(const std::string& op, const Definition& definition);

  // The internal operators name a formula by its key, which includes its version.
  static const Formula& find(std::string_view key);

  static std::vector<std::string> keys();

  [[nodiscard]] const formula::Graph& graph(const Orders& orders) const;

  // Bit j is set if the derivative in argument i depends on argument j.
  [[nodiscard]] uint32_t slope_reads(int argument) const { return slope_reads_[argument]; }

  [[nodiscard]] const cpu::Loops& cpu_loops(Kernel kernel) const;
  [[nodiscard]] const cuda::Launchers& cuda_launchers(Kernel kernel) const;
  [[nodiscard]] bool has(Kernel kernel) const;
  [[nodiscard]] const std::string& name_of(int argument) const {
    return signature.names[argument].text;
  }

  const Definition& definition;
  const std::string op;  // "myops::gaussian"
  const std::string key;
  const Signature signature;
  const std::vector<Constraint> domain;
  const bool zero_absorbs;
  const bool is_slope;
  std::unique_ptr<const Formula> slope;  // The derivative in terms of the result, if it is stated.

 private:
  Formula(const std::string& op, const Definition& definition, const FormulaDefinition& part);

  std::array<uint32_t, kMaxArguments> slope_reads_{};
  mutable std::recursive_mutex mutex_;
  mutable std::map<Orders, formula::Graph> graphs_;
};

}  // namespace myops::pointwise
