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
  slope,            // The formula's Slope, which takes the value in place of the input.
};
inline constexpr int kLoopKindCount = 4;

struct Operand {
  void* data;     // Null for a number, and for a result that nobody wants.
  double number;  // Already rounded to the compute type.
  ElementType type;
  bool summed;                // A result that is summed over the axes where its stride is 0.
  int64_t strides[kMaxRank];  // In elements.
};

// Axis 0 varies fastest. A tensor operand has the type `storage`, or the type that is computed in.
// On the CPU a summed result always has the latter.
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

// 1 if the elements of two neighbouring sources or results alternate in memory along axis 0, -1 if
// they do and the second's come first, and 0 if they do not.
inline int interleaving(const Plan& plan, int first) {
  if (first + 1 == plan.sources || first + 1 >= plan.operand_count()) return 0;
  const Operand& a = plan.operands[first];
  const Operand& b = plan.operands[first + 1];
  if (a.strides[0] != 2 || a.type != b.type || a.summed || b.summed) return 0;
  for (int axis = 0; axis < plan.rank; ++axis) {
    if (a.strides[axis] != b.strides[axis]) return 0;
  }
  const auto distance = reinterpret_cast<intptr_t>(b.data) - reinterpret_cast<intptr_t>(a.data);
  return distance == size_of(a.type) ? 1 : distance == -size_of(a.type) ? -1 : 0;
}

}  // namespace myops::pointwise
