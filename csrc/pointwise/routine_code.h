// What the generator writes for a routine. Its struct has a *code* for each
// type of result: ForFloat32, ForFloat64, ForFloat16 and ForBFloat16. Those are mostly one type.
//
// A code derives from CodeWith, and has:
//
//   compute(in, out)                  the routine's steps, on any Real
//   kRepairableOnCpu and ...OnCuda    which results a repair could change. See formula/repair.h
//   compute_carefully(in, out)        the repair on CUDA. On the CPU the evaluator does it
//   kByRow, kSums, kMeans, kMaxima    of a stage along rows: bits for its sources and its results
#pragma once

#include <myops/formula/primitives.h>
#include <myops/pointwise/plan.h>

namespace myops::pointwise {

template <int kInputCount, int kSourceCount, int kResultCount, uint64_t kParameters,
          bool kOfBackward>
struct CodeWith {
  static constexpr int kInputs = kInputCount;
  static constexpr int kSources = kSourceCount;
  static constexpr int kResults = kResultCount;
  static constexpr int kOperands = kSources + kResults;
  static constexpr bool kHasParameters = kParameters != 0;
  static constexpr bool kIsBackward = kOfBackward;

  MYOPS_INLINE static constexpr Roles roles() {
    return {kInputs, kSources, kResults, kParameters, kIsBackward};
  }
  MYOPS_INLINE static constexpr bool is_parameter(int operand) {
    return roles().is_parameter(operand);
  }
};

template <class Routine, class Stored>
using CodeFor = std::conditional_t<
    sizeof(Stored) == 2,
    std::conditional_t<std::is_same_v<Stored, Float16>, typename Routine::ForFloat16,
                       typename Routine::ForBFloat16>,
    std::conditional_t<sizeof(Stored) == 4, typename Routine::ForFloat32,
                       typename Routine::ForFloat64>>;

}  // namespace myops::pointwise
