// A value whose gradient is not its derivative, as a torch.autograd.Function has:
//
//   custom_gradient(round(x), gradient_to(x, [=](auto grad, auto result) { return grad; }))
#pragma once

#include <myops/formula/dual.h>
#include <myops/formula/symbol.h>

namespace myops::formula {

// `rule(incoming gradient, result)` gives the gradient that `target` gets.
template <class Target, class Rule>
struct Route {
  Target target;
  Rule rule;
};

template <class Target, class Rule>
MYOPS_INLINE Route<Target, Rule> gradient_to(Target target, Rule rule) {
  return {target, rule};
}

// Dual numbers give the first derivative of a rule that is linear in the incoming gradient.
// The engine takes every other derivative from the graph.
template <Number Value, class Target, class Rule, class... Others>
  requires(!std::is_same_v<Value, Symbol>)
MYOPS_INLINE auto custom_gradient(Value value, [[maybe_unused]] Route<Target, Rule> route,
                                  Others... others) {
  using Y = decltype(detach(value));
  const auto rest = [&] {
    if constexpr (sizeof...(others) == 0) {
      return detach(value);
    } else {
      return custom_gradient(value, others...);
    }
  }();
  if constexpr (kLevelOf<Target> == 0) {
    return rest;
  } else {
    const Y slope = detach(route.rule(Y(1), detach(value)));
    return chain(detach(value), rest, 1.0, route.target, slope);
  }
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
