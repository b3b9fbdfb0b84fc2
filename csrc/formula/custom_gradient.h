// A value whose gradient is not its derivative, as a torch.autograd.Function has:
//
//   custom_gradient(round(x), gradient_to(x, [=](auto grad, auto result) { return grad; }))
#pragma once

#include <myops/formula/symbol.h>

namespace myops::formula {

// `rule(incoming gradient, result)` gives the gradient that `target` gets.
template <class Target, class Rule>
struct Route {
  Target target;
  Rule rule;
};

template <class Target, class Rule>
Route<Target, Rule> gradient_to(Target target, Rule rule) {
  return {target, rule};
}

template <class... Rules>
Symbol custom_gradient(Symbol value, Route<Symbol, Rules>... routes) {
  const Symbol incoming = Step{Operation::incoming};
  const Symbol result = Step{Operation::own_result};
  int list = -1;
  ((list = record(
        {Operation::route, routes.target.step, Symbol(routes.rule(incoming, result)).step, list})),
   ...);
  return Step{Operation::custom_gradient, value.step, list};
}

}  // namespace myops::formula
