// What each compiled loop computes for one set of lanes, on the CPU and on CUDA. Dual numbers give
// the derivatives.
#pragma once

#include <myops/formula/formula.h>
#include <myops/pointwise/plan.h>
#include <myops/pointwise/traits.h>

#include <utility>

namespace myops::pointwise {

template <class Formula, LoopKind kKind>
struct Program {
  using Facts = Traits<Formula>;
  static constexpr int kArguments = Facts::kArguments;
  static constexpr bool kScaled = kKind != LoopKind::value;
  static constexpr bool kGradients =
      kKind == LoopKind::input_gradients || kKind == LoopKind::all_gradients;
  static constexpr int kSources = kArguments + (kScaled ? 1 : 0);
  static constexpr int kResults = kKind == LoopKind::all_gradients     ? kArguments
                                  : kKind == LoopKind::input_gradients ? Facts::kInputs
                                                                       : 1;

  MYOPS_INLINE static constexpr bool is_parameter(int operand) {
    // NOLINTNEXTLINE(misc-redundant-expression): a formula may have no parameters.
    return operand >= Facts::kInputs && operand < kArguments;
  }

  // The results before the factor is applied.
  template <class V>
  MYOPS_INLINE static void evaluate(const V* arguments, V* results) {
    evaluate<formula::Real<V, false, /*kShortCuts=*/Facts::kZeroAbsorbs>>(arguments, results,
                                                                          Positions{});
  }

  template <class V>
  MYOPS_INLINE static bool is_spoilt(V result) {
    return Facts::kRepairs && may_hold_nan(nan_if_spoilt(result));
  }

  // Where a result is spoilt and no argument is NaN, computes it again with care, one Part of V at
  // a time. The cold call gets copies, so that the caller's values can stay in registers.
  template <class Part, class V>
  MYOPS_INLINE static void repair(const V* /*arguments*/, V* /*results*/) {}

  template <class Part, class V>
    requires Facts::kRepairs
  MYOPS_INLINE static void repair(const V* arguments, V* results) {
    typename V::Element spilled[(kArguments + kResults) * V::kLanes];
    MYOPS_UNROLL
    for (int a = 0; a < kArguments; ++a) arguments[a].store(spilled + a * V::kLanes);
    MYOPS_UNROLL
    for (int r = 0; r < kResults; ++r) results[r].store(spilled + (kArguments + r) * V::kLanes);
    {
      [[maybe_unused]] const instructions::KeepSubnormals<Facts::kMayUnderflow> keep;
      repair_rows<Part>(spilled, V::kLanes);
    }
    MYOPS_UNROLL
    for (int r = 0; r < kResults; ++r) results[r] = V::load(spilled + (kArguments + r) * V::kLanes);
  }

 private:
  using Positions = std::make_integer_sequence<int, kArguments>;

  // Flushing a subnormal number can also make an infinity, as in log(exp(x)).
  template <class V>
  MYOPS_INLINE static V nan_if_spoilt(V result) {
    return Facts::kMayUnderflow ? result * 0 : result;
  }

  template <class V>
  MYOPS_COLD static void repair_rows(typename V::Element* rows, int length) {
    for (const auto* end = rows + length; rows != end; rows += V::kLanes) {
      V arguments[kArguments];
      typename V::Mask clean = -1;
      for (int a = 0; a < kArguments; ++a) {
        arguments[a] = V::load(rows + a * length);
        clean = clean & ~math::is_nan(arguments[a]);
      }
      V limits[kResults];
      evaluate<formula::Real<V, Facts::kZeroAbsorbs, false, Facts::kMayUnderflow>>(
          arguments, limits, Positions{});
      for (int r = 0; r < kResults; ++r) {
        auto* row = rows + (kArguments + r) * length;
        const V result = V::load(row);
        select(clean & math::is_nan(nan_if_spoilt(result)), limits[r], result).store(row);
      }
    }
  }

  template <class Real, class V, int... kPosition>
  MYOPS_INLINE static void evaluate(const V* arguments, V* results,
                                    std::integer_sequence<int, kPosition...> /*positions*/) {
    const auto y = Formula::apply(seed<kPosition>(Real(arguments[kPosition]))...);
    if constexpr (kGradients) {
      unpack<Real, 0>(formula::tangent_at<1>(y), results);
    } else {
      results[0] = Real(y).lanes;
    }
  }

  template <int kPosition, class Real>
  MYOPS_INLINE static auto seed(Real x) {
    if constexpr (kGradients && kPosition < kResults) {
      return formula::dual<1>(x, direction<kPosition, Real>());
    } else {
      return x;
    }
  }

  template <int kPosition, class Real>
  MYOPS_INLINE static auto direction() {
    namespace tangent = formula::tangent;
    if constexpr (kPosition == 0) {
      return tangent::join(Real(1), tangent::Zero{});
    } else {
      return tangent::join(tangent::Zero{}, direction<kPosition - 1, Real>());
    }
  }

  template <class Real, int kResult, class Tangents, class V>
  MYOPS_INLINE static void unpack([[maybe_unused]] Tangents tangents, [[maybe_unused]] V* results) {
    namespace tangent = formula::tangent;
    if constexpr (kResult < kResults) {
      results[kResult] = Real(tangent::settle(tangent::first(tangents))).lanes;
      unpack<Real, kResult + 1>(tangent::rest(tangents), results);
    }
  }
};

// Builds a backend's table: `Entry<Program>::make()` for each loop that the formula has.
template <class Formula, class Table, template <class> class Entry, int kIndex = 0>
constexpr Table tabulate(Table table = {}) {
  if constexpr (kIndex == kLoopKindCount) {
    return table;
  } else {
    constexpr auto kKind = static_cast<LoopKind>(kIndex);
    if constexpr (Traits<Formula>::has(kKind)) {
      using Applied = std::conditional_t<kKind == LoopKind::slope, SlopeOf<Formula>, Formula>;
      table.loops[kIndex] = Entry<Program<Applied, kKind>>::make();
    }
    return tabulate<Formula, Table, Entry, kIndex + 1>(table);
  }
}

}  // namespace myops::pointwise
