// What the bodies of CUDA kernels are written with. The tests run them on the host too.
//
// A body has `Arguments` and `run(arguments, block, thread)`. If a block's threads work together,
// it has `Shared`, `kPhases` and `run<phase>(arguments, block, thread, shared)` instead, and they
// wait for one another between phases. `kBlocksWanted` blocks should fit on a multiprocessor: with
// three, a thread gets at most 80 registers.
#pragma once

#include <myops/runtime/convert.h>

namespace myops {

inline constexpr int kBlockBits = 8;
inline constexpr int kThreadsPerBlock = 1 << kBlockBits;
inline constexpr int kWarp = 32;

// Arguments as Kernel::launch lays them out, for a host that does not know `kCount`.
template <class Settings, class Operand, int kCount>
struct WithOperands : Settings {
  Operand operands[kCount];
};

// Divides numbers below 2^31 by multiplying, in a fifth of the instructions.
class Divider {
 public:
  explicit Divider(int64_t divisor) : divisor_(divisor) {
    while (int64_t{1} << shift_ < divisor) ++shift_;
    magic_ = (uint64_t{1} << 32) * ((uint64_t{1} << shift_) - divisor_) / divisor_ + 1;
  }

  // Divides `number`, and returns the remainder.
  MYOPS_INLINE uint32_t take_from(uint32_t& number) const {
    const auto high = static_cast<uint32_t>(uint64_t{number} * magic_ >> 32);
    const uint32_t quotient = (high + number) >> shift_;
    const uint32_t remainder = number - quotient * divisor_;
    number = quotient;
    return remainder;
  }

 private:
  uint32_t divisor_, shift_ = 0, magic_;
};

// All the threads of a warp call this, with one place. On the host its last thread must run first.
template <class T>
MYOPS_INLINE void store_sum_of_warp(T value, int thread, T* place) {
#ifdef __CUDA_ARCH__
  MYOPS_UNROLL
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(0xffffffff, value, distance);
  }
  if (thread % kWarp == 0) *place = value;
#else
  *place = thread % kWarp == kWarp - 1 ? value : *place + value;
#endif
}

// Calls `visit(pointer)` for a tensor whose type is known only at run time, and is computed as a T.
template <class T>
MYOPS_INLINE auto visit_data(void* data, ElementType type, auto visit) {
  if constexpr (sizeof(T) == sizeof(float)) {
    if (type == ElementType::bfloat16) return visit(static_cast<BFloat16*>(data));
    if (type == ElementType::float16) return visit(static_cast<Float16*>(data));
  }
  return visit(static_cast<T*>(data));
}

template <class T>
MYOPS_INLINE void store_element(T value, void* data, ElementType type, int64_t offset) {
  visit_data<T>(data, type, [&](auto* to) { math::store_narrowed<1>(value, to + offset); });
}

}  // namespace myops
