// What the engine reads from a formula's struct at compile time.
#pragma once

#include <myops/pointwise/plan.h>

namespace myops::pointwise {

// How many names a signature lists before `end`, which is ';' for its inputs or ')' for all.
constexpr int count_names(const char* signature, char end) {
  int count = 1;
  for (; *signature != end && *signature != ')' && *signature != '\0'; ++signature) {
    if (*signature == ',' || *signature == ';') ++count;
  }
  return count;
}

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
  static constexpr int kInputs = count_names(Formula::signature, ';');
  static constexpr int kArguments = count_names(Formula::signature, ')');
  static constexpr bool kZeroAbsorbs = requires { requires Formula::zero_absorbs; };
  static constexpr bool kIsSlope = requires { Formula::is_slope; };

  static_assert(kArguments <= kMaxArguments, "myops: a formula takes at most 16 arguments");
  static_assert(!HasSlope<Formula> || kInputs == 1, "myops: a Slope needs a formula of one input");

  // A large formula's nested derivatives take long to compile, so it may state a lower order.
  static constexpr int highest_fused_order() {
    if constexpr (requires { Formula::fused_orders; }) {
      return Formula::fused_orders;
    } else {
      return kIsSlope ? 3 : 4;
    }
  }

  static constexpr bool has(Kernel kernel) {
    switch (kernel) {
      case Kernel::value:
        return !kIsSlope;
      case Kernel::input_gradients:
        return highest_fused_order() >= 1;
      case Kernel::all_gradients:
        return !kIsSlope && kArguments > kInputs && highest_fused_order() >= 1;
      case Kernel::order0:
        return kIsSlope;
      default:
        return kInputs == 1 && 2 + static_cast<int>(kernel) - static_cast<int>(Kernel::order2) <=
                                   highest_fused_order();
    }
  }
};

}  // namespace myops::pointwise
