// Turns a formula's struct into its Definition.
#pragma once

#include <myops/formula/formula.h>
#include <myops/pointwise/definition.h>
#include <myops/pointwise/traits.h>

#include <utility>

namespace myops::pointwise {

template <class Formula, int... kPosition>
formula::Symbol record_formula(const formula::Symbol* arguments) {
  static_assert(
      requires { Formula::apply(arguments[kPosition]...); },
      "myops: a formula's apply must take one `auto` argument for each name in its "
      "signature");
  return Formula::apply(arguments[kPosition]...);
}

template <class Formula, int... kPosition>
constexpr FormulaDefinition describe_formula(std::integer_sequence<int, kPosition...> /*all*/) {
  FormulaDefinition definition{record_formula<Formula, kPosition...>, "",
                               Traits<Formula>::kZeroAbsorbs};
  if constexpr (requires { Formula::domain; }) definition.domain = Formula::domain;
  return definition;
}

template <class Formula>
constexpr Definition describe() {
  constexpr std::make_integer_sequence<int, Traits<Formula>::kArguments> kPositions;
  Definition definition{Formula::signature,
                        "",
                        describe_formula<Formula>(kPositions),
                        {},
                        PerIsa<cpu::Table>::of<Formula>(),
                        nullptr};
  if constexpr (requires { Formula::builtin; }) definition.builtin = Formula::builtin;
  if constexpr (HasSlope<Formula>)
    definition.slope = describe_formula<SlopeOf<Formula>>(kPositions);
#ifdef MYOPS_WITH_CUDA
  definition.cuda = &cuda::TableOf<Formula>::table;
#endif
  return definition;
}

}  // namespace myops::pointwise
