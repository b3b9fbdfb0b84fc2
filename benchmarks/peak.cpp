// Nothing but fused multiply-adds on the widest registers, which is the processor's peak.
#include <cstdint>

#ifdef __AVX512F__
constexpr int kLanes = 16;
#elif defined(__AVX__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif
constexpr int kSums = 12;  // Enough to hide the latency.
using Register = float __attribute__((vector_size(sizeof(float) * kLanes)));

extern "C" float multiply_and_add(int64_t count, float factor, int threads) {
  float total = 0;
#pragma omp parallel num_threads(threads) reduction(+ : total)
  {
    Register sums[kSums];
    for (int i = 0; i < kSums; ++i) sums[i] = Register{} + static_cast<float>(i);
    for (int64_t left = count / threads / kSums / kLanes; left > 0; --left) {
#pragma GCC unroll 12
      for (Register& sum : sums) sum = sum * factor + factor;
    }
    for (const Register& sum : sums) {
      for (int lane = 0; lane < kLanes; ++lane) total += sum[lane];
    }
  }
  return total;
}
