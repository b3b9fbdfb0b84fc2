// What the engine reads from a formula's struct at compile time.
#pragma once

#include <myops/formula/signature.h>
#include <myops/pointwise/plan.h>

namespace myops::pointwise {

template <class Formula>
concept HasSlope = requires { typename Formula::Slope; };

// A formula's Slope as a formula in its own right, of the result and the parameters.
template <class Formula>
struct SlopeOf : Formula::Slope {
  static constexpr auto signature = Formula::signature;
};

template <class Formula>
struct Traits {
  static constexpr int kInputs = formula::Signature(Formula::signature).inputs;
  static constexpr int kArguments = formula::Signature(Formula::signature).size;
  static constexpr bool kZeroAbsorbs = requires { requires Formula::zero_absorbs; };

  // Whether a result that was flushed to 0 might spoil another. In the catalogue, tests rule it
  // out.
#ifdef MYOPS_BUILDING_CATALOGUE
  static constexpr bool kMayUnderflow = false;
#else
  static constexpr bool kMayUnderflow = true;
#endif
  static constexpr bool kRepairs = kZeroAbsorbs || kMayUnderflow;

  static_assert(!HasSlope<Formula> || kInputs == 1, "myops: a Slope needs a formula of one input");

  static constexpr int highest_order() {
    if constexpr (kArguments > kMaxLoopArguments) {
      return -1;
    } else if constexpr (requires { Formula::fused_orders; }) {
      return Formula::fused_orders;
    } else {
      return 1;
    }
  }

  static constexpr bool has(LoopKind kind) {
    if (kind == LoopKind::value) return highest_order() >= 0;
    if (kind == LoopKind::slope && !HasSlope<Formula>) return false;
    return highest_order() >= 1 && (kind != LoopKind::all_gradients || kArguments > kInputs);
  }
};

}  // namespace myops::pointwise
