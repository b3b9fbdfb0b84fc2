#pragma once

#include <myops/formula/symbol.h>

#include <functional>
#include <vector>

namespace myops::formula {

// A recorded formula. Each step reads only earlier ones, and the last is the result.
class MYOPS_API Graph {
 public:
  static Graph of(const std::function<Symbol()>& formula);

  [[nodiscard]] Graph derivative(int argument) const;
  [[nodiscard]] bool reads(int argument) const;

  [[nodiscard]] const std::vector<Step>& steps() const { return steps_; }

 private:
  std::vector<Step> steps_;
};

inline Symbol argument(int position) {
  return Step{.operation = Operation::argument, .value = static_cast<double>(position)};
}

}  // namespace myops::formula
