// What the glue hands to a backend: raw pointers, sizes and strides, with no tensors.
#pragma once

#include <myops/formula/compiler.h>
#include <myops/runtime/element.h>

#include <cstdint>

namespace myops::pointwise {

inline constexpr int kMaxArguments = 16;
inline constexpr int kMaxSources = kMaxArguments + 1;  // The arguments, then a factor.
inline constexpr int kMaxOperands = kMaxSources + kMaxArguments;
inline constexpr int kMaxRank = 10;  // After merging the axes that can be merged.

// The fused kernels of a formula. All but `value` multiply their results by a factor, which is
// the incoming gradient.
enum class Kernel : uint8_t {
  value,
  input_gradients,  // One result for each input.
  all_gradients,    // One result for each input and parameter.
  order0,           // From here on, derivatives of one order in the only input.
  order2,
  order3,
  order4,
};
inline constexpr int kKernelCount = 7;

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
  Kernel kernel;
  ElementType storage;
  int rank;  // At least 2.
  int64_t sizes[kMaxRank];
  int sources;
  int results;
  Operand operands[kMaxOperands];  // The sources, then the results.

  [[nodiscard]] MYOPS_INLINE int operand_count() const { return sources + results; }
  [[nodiscard]] MYOPS_INLINE int64_t element_count() const {
    int64_t count = 1;
    for (int axis = 0; axis < rank; ++axis) count *= sizes[axis];
    return count;
  }
};

}  // namespace myops::pointwise
