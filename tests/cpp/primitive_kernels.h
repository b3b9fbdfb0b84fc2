// Compiled once for each instruction set.
#pragma once

#include <myops/formula/math/power.h>
#include <primitive_table.h>

namespace myops::inline MYOPS_ISA::primitive_kernels {

template <class Primitive, class T>
void run(const T* x, T* y) {
  using V = math::Native<T>;
  for (int i = 0; i < testing::kBatch; i += V::kLanes)
    Primitive::compute(V::load(x + i)).store(y + i);
}

template <bool kPow, class T>
void run_binary(const T* a, const T* b, T* y) {
  using V = math::Native<T>;
  for (int i = 0; i < testing::kBatch; i += V::kLanes) {
    const V first = V::load(a + i), second = V::load(b + i);
    (kPow ? math::pow(first, second) : math::fmod(first, second)).store(y + i);
  }
}

template <class... All>
constexpr testing::Primitives tabulate(formula::PrimitiveList<All...> /*all*/) {
  return {{{All::kName, All::kUlps, run<All, float>, run<All, double>}...},
          {run_binary<true, float>, run_binary<true, double>},
          {run_binary<false, float>, run_binary<false, double>}};
}

}  // namespace myops::inline MYOPS_ISA::primitive_kernels

template <>
constinit const myops::testing::Primitives
    myops::IsaTable<myops::testing::Primitives, void, myops::Isa::MYOPS_ISA>::table =
        primitive_kernels::tabulate(formula::AllPrimitives{});
