// Compiled once for each instruction set.
#pragma once

#include <myops/formula/primitives.h>
#include <primitive_table.h>

namespace myops::inline MYOPS_ISA::primitive_kernels {

template <class Primitive, class T>
void run(const T* x, T* y) {
  using V = math::Native<T>;
  for (int i = 0; i < testing::kBatch; i += V::kLanes)
    Primitive::compute(V::load(x + i)).store(y + i);
}

template <class... All>
constexpr testing::Primitives tabulate(formula::PrimitiveList<All...> /*all*/) {
  static_assert(sizeof...(All) == testing::kPrimitiveCount);
  return {{{All::kName, All::kUlps, run<All, float>, run<All, double>}...}};
}

}  // namespace myops::inline MYOPS_ISA::primitive_kernels

template <>
constinit const myops::testing::Primitives
    myops::IsaTable<myops::testing::Primitives, void, myops::Isa::MYOPS_ISA>::table =
        primitive_kernels::tabulate(formula::AllPrimitives{});
