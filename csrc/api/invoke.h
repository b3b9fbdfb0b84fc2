// Calls a pointwise operator through the dispatcher, choosing the overload that fits its arguments.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>
#include <myops/formula/compiler.h>
#include <myops/runtime/writes.h>

namespace myops {

// A number or a tensor. `std::nullopt` stands for a parameter that defaults to another.
struct Parameter {
  Parameter(at::Tensor tensor) : value(std::move(tensor)) {}
  Parameter(const c10::Scalar& number) : value(number) {}
  template <class Number, std::enable_if_t<std::is_arithmetic_v<Number>, int> = 0>
  Parameter(Number number) : value(c10::Scalar(number)) {}
  Parameter(std::optional<double> number) : value(number) {}
  Parameter(std::nullopt_t /*absent*/) {}

  c10::IValue value;
};

namespace pointwise {

class Operator;

// `name` is qualified, as in "myops::gaussian".
MYOPS_API const Operator& find_operator(std::string_view name);
MYOPS_API const std::string& qualified_name_of(const Operator& op);

// The name and version of every formula that is loaded, for caches of compiled graphs.
MYOPS_API std::vector<std::string> formula_keys();

// Adds an operator from a formula's text, or gives the one of that name a new formula. Nothing is
// compiled.
MYOPS_API void define_operator(const std::string& library, std::string_view text);

// Returns the names of all pointwise operators. From then on `listener` is told of each new one.
MYOPS_API std::vector<std::string> watch_operators(void (*listener)(const std::string& name));

// `arguments` are the inputs and then the parameters, in the order of the operator's signature.
MYOPS_API at::Tensor invoke(const Operator& op, c10::ArrayRef<Parameter> arguments,
                            Writes writes = Writes::functional, const at::Tensor& out = {});

// Refuses the parameters that a call in float64 would refuse.
MYOPS_API void check_numbers(const Operator& op, c10::ArrayRef<Parameter> parameters);

// For an operator with any number of results.
MYOPS_API std::vector<at::Tensor> invoke_for_all(const Operator& op,
                                                 c10::ArrayRef<Parameter> arguments);

// A tensor if an operator has one result, and otherwise a tuple of them.
template <size_t kResults>
using Results = std::conditional_t<kResults == 1, at::Tensor,
                                   decltype(std::tuple_cat(std::array<at::Tensor, kResults>()))>;

template <size_t kResults>
Results<kResults> invoke_for(const Operator& op, c10::ArrayRef<Parameter> arguments,
                             Writes writes = Writes::functional) {
  if constexpr (kResults == 1) {
    return invoke(op, arguments, writes);
  } else {
    TORCH_CHECK_VALUE(writes == Writes::functional, qualified_name_of(op),
                      " has several results, and so no in-place form");
    const std::vector<at::Tensor> results = invoke_for_all(op, arguments);
    std::array<at::Tensor, kResults> all;
    std::copy_n(results.begin(), kResults, all.begin());
    return std::tuple_cat(all);
  }
}

}  // namespace pointwise
}  // namespace myops
