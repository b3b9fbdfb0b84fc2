// What the glue hands to a backend: raw pointers, sizes and strides, with no tensors.
#pragma once

#include <myops/formula/compiler.h>
#include <myops/runtime/element.h>

#include <cstdint>

namespace myops::pointwise {

inline constexpr int kMaxRank = 10;  // After merging the axes that can be merged.

// A formula with more arguments has no compiled loops: they would overflow a CUDA launch.
inline constexpr int kMaxLoopArguments = 16;

// What a compiled loop computes. All but `value` multiply their results by a factor, which is the
// incoming gradient.
enum class LoopKind : uint8_t {
  value,
  input_gradients,  // One result for each input.
  all_gradients,    // One result for each input and parameter.
  order0,           // From here on, derivatives of one order in the only input.
  order2,           // From here on, only on CUDA. On the CPU the evaluator takes them.
  order3,
  order4,
};
inline constexpr int kLoopKindCount = 7;

struct Operand {
  void* data;     // Null for a number, and for a result that nobody wants.
  double number;  // Already rounded to the compute type.
  ElementType type;
  bool summed;                // A result that is summed over the axes where its stride is 0.
  int64_t strides[kMaxRank];  // In elements.
};

// Axis 0 varies fastest. A tensor operand has the type `storage`, or the type that is computed in.
// A summed result always has the latter.
struct Plan {
  ElementType storage;
  int rank;  // At least 2.
  int64_t sizes[kMaxRank];
  int sources;
  int results;
  Operand* operands;  // The sources, then the results.
  bool is_derivative;

  [[nodiscard]] MYOPS_INLINE int operand_count() const { return sources + results; }
  [[nodiscard]] MYOPS_INLINE int64_t element_count() const {
    int64_t count = 1;
    for (int axis = 0; axis < rank; ++axis) count *= sizes[axis];
    return count;
  }
};

}  // namespace myops::pointwise
