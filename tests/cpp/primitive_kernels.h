// Compiled once for each instruction set.
#pragma once

#include <myops/formula/real.h>
#include <primitive_table.h>

namespace myops::inline MYOPS_ISA::primitive_kernels {

template <auto kCompute, class T>
void run(const T* x, T* y) {
  using V = math::Native<T>;
  for (int i = 0; i < testing::kBatch; i += V::kLanes) kCompute(V::load(x + i)).store(y + i);
}

template <bool kPow, class T>
void run_binary(const T* a, const T* b, T* y) {
  using V = math::Native<T>;
  for (int i = 0; i < testing::kBatch; i += V::kLanes) {
    const V first = V::load(a + i), second = V::load(b + i);
    (kPow ? math::pow(first, second) : math::fmod(first, second)).store(y + i);
  }
}

#define MYOPS_COMPUTE(name, ...) constexpr auto k_##name = [](auto x) { return math::name(x); };
MYOPS_FOR_EACH_PRIMITIVE(MYOPS_COMPUTE)
#undef MYOPS_COMPUTE

constexpr testing::Primitives tabulate() {
#define MYOPS_ROW(name, ulps, ...) {#name, ulps, run<k_##name, float>, run<k_##name, double>},
  return {{MYOPS_FOR_EACH_PRIMITIVE(MYOPS_ROW)},
          {run_binary<true, float>, run_binary<true, double>},
          {run_binary<false, float>, run_binary<false, double>}};
#undef MYOPS_ROW
}

}  // namespace myops::inline MYOPS_ISA::primitive_kernels

template <>
constinit const myops::testing::Primitives
    myops::IsaTable<myops::testing::Primitives, void, myops::Isa::MYOPS_ISA>::table =
        primitive_kernels::tabulate();
