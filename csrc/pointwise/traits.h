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
  static constexpr bool is_slope = true;
};

template <class Formula>
struct Traits {
  static constexpr int kInputs = formula::Signature(Formula::signature).inputs;
  static constexpr int kArguments = formula::Signature(Formula::signature).size;
  static constexpr bool kZeroAbsorbs = requires { requires Formula::zero_absorbs; };
  static constexpr bool kIsSlope = requires { Formula::is_slope; };

  // Whether a result that was flushed to 0 might spoil another. In the catalogue, tests rule it
  // out.
#ifdef MYOPS_BUILDING_CATALOGUE
  static constexpr bool kMayUnderflow = false;
#else
  static constexpr bool kMayUnderflow = true;
#endif
  static constexpr bool kRepairs = kZeroAbsorbs || kMayUnderflow;

  static_assert(!HasSlope<Formula> || kInputs == 1, "myops: a Slope needs a formula of one input");

  // A large formula's nested derivatives take long to compile, so it may state a lower order.
  static constexpr int highest_order() {
    if constexpr (kArguments > kMaxLoopArguments) {
      return -1;
    } else if constexpr (requires { Formula::fused_orders; }) {
      return Formula::fused_orders;
    } else {
      return kIsSlope ? 3 : 4;
    }
  }

  static constexpr bool has(LoopKind kind) {
    switch (kind) {
      case LoopKind::value:
        return !kIsSlope && highest_order() >= 0;
      case LoopKind::input_gradients:
        return highest_order() >= 1;
      case LoopKind::all_gradients:
        return !kIsSlope && kArguments > kInputs && highest_order() >= 1;
      case LoopKind::order0:
        return kIsSlope && highest_order() >= 0;
      default:
        return kInputs == 1 &&
               2 + static_cast<int>(kind) - static_cast<int>(LoopKind::order2) <= highest_order();
    }
  }
};

}  // namespace myops::pointwise
