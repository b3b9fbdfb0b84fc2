// How the interpreter keeps one register's comparisons in memory.
#pragma once

#include <myops/formula/vec.h>

namespace myops::inline MYOPS_ISA::interpreter {

// Lanes of ones or zeros.
template <class V>
struct Conditions {
  using Stored = typename V::Mask;
  using Lane = typename Stored::Element;

  MYOPS_INLINE static Stored less(V a, V b) { return a < b; }
  MYOPS_INLINE static Stored less_equal(V a, V b) { return a <= b; }
  MYOPS_INLINE static Stored equal(V a, V b) { return a == b; }

  MYOPS_INLINE static void store(Stored condition, void* place, int index) {
    condition.store(static_cast<Lane*>(place) + index * V::kLanes);
  }
  MYOPS_INLINE static V choose(const void* place, int index, V a, V b) {
    return select(Stored::load(static_cast<const Lane*>(place) + index * V::kLanes) < 0, a, b);
  }
};

#ifdef __AVX512DQ__
// A bit for each lane.
template <>
struct Conditions<math::Vec<float, 16>> {
  using V = math::Vec<float, 16>;
  using Stored = __mmask16;

  MYOPS_INLINE static Stored less(V a, V b) {
    return _mm512_cmp_ps_mask(a.lanes, b.lanes, _CMP_LT_OQ);
  }
  MYOPS_INLINE static Stored less_equal(V a, V b) {
    return _mm512_cmp_ps_mask(a.lanes, b.lanes, _CMP_LE_OQ);
  }
  MYOPS_INLINE static Stored equal(V a, V b) {
    return _mm512_cmp_ps_mask(a.lanes, b.lanes, _CMP_EQ_OQ);
  }

  MYOPS_INLINE static void store(Stored condition, void* place, int index) {
    __builtin_memcpy(static_cast<Stored*>(place) + index, &condition, sizeof condition);
  }
  MYOPS_INLINE static V choose(const void* place, int index, V a, V b) {
    Stored condition;
    __builtin_memcpy(&condition, static_cast<const Stored*>(place) + index, sizeof condition);
    return V::of(_mm512_mask_blend_ps(condition, b.lanes, a.lanes));
  }
};
#endif

}  // namespace myops::inline MYOPS_ISA::interpreter
