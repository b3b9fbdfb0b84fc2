// The four floating types as they lie in memory, and conversions to the type they are computed in.
#pragma once

#include <myops/formula/compiler.h>

#include <cstdint>
#include <type_traits>

namespace myops {

enum class ElementType : uint8_t { float32, float64, float16, bfloat16 };
inline constexpr int kElementTypeCount = 4;

struct Float16 {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};

template <class Stored>
using ComputeOf = std::conditional_t<std::is_same_v<Stored, double>, double, float>;

MYOPS_INLINE constexpr ElementType compute_type(ElementType stored) {
  return stored == ElementType::float64 ? stored : ElementType::float32;
}

MYOPS_INLINE constexpr int size_of(ElementType type) {
  if (type == ElementType::float64) return 8;
  return type == ElementType::float32 ? 4 : 2;
}

MYOPS_INLINE constexpr int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
MYOPS_INLINE constexpr int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

}  // namespace myops
