// What the glue hands to the CPU or CUDA: raw pointers, sizes and strides, with no tensors.
#pragma once

#include <myops/formula/compiler.h>
#include <myops/formula/element.h>

#include <cstdint>

namespace myops::pointwise {

inline constexpr int kMaxRank = 10;  // After merging the axes that can be merged.

// Of a compiled loop on the CPU, and of a kernel that takes whole packs on CUDA.
inline constexpr int kMaxLoopOperands = 34;

// What a compiled loop's operands are. They are its sources, and then its results.
struct Roles {
  int inputs;
  int sources;
  int results;
  uint64_t parameters;  // A bit for each parameter, and for each gradient of one. None if they are
                        // too many.
  bool is_backward;     // Only its kernels on CUDA can sum their results.

  [[nodiscard]] MYOPS_INLINE constexpr bool is_parameter(int operand) const {
    return operand < kMaxLoopOperands && (parameters >> operand & 1) != 0;
  }
  // Whether the loop takes the two operands from `first` on as an interleaved pair.
  [[nodiscard]] MYOPS_INLINE constexpr bool may_interleave(int first) const {
    return inputs == 2 &&
           (first == 0 || (results > 1 && !is_parameter(first) && !is_parameter(first + 1)));
  }
};

struct Operand {
  void* data;     // Null for a number, and for a result that nobody wants.
  double number;  // Already rounded to the compute type. For a summed result, its divisor.
  ElementType type;
  bool summed;                // A result that is summed over the axes where its stride is 0.
  bool keeps_columns;         // On CUDA, one of those that is not summed along axis 0.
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
  const auto distance = reinterpret_cast<int64_t>(b.data) - reinterpret_cast<int64_t>(a.data);
  return distance == size_of(a.type) ? 1 : distance == -size_of(a.type) ? -1 : 0;
}

}  // namespace myops::pointwise
