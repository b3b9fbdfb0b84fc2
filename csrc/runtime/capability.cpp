#include <c10/util/Exception.h>
#include <myops/runtime/capability.h>
#include <strings.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <string_view>

namespace myops {
namespace {

constexpr std::array<const char*, kIsaCount> kNames{"default", "avx2", "avx512", "portable16",
                                                    "gpu_arithmetic"};

Isa best_isa() {
#ifdef __x86_64__
  __builtin_cpu_init();
  // Every processor with AVX2 also has F16C.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return Isa::baseline;
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
  return avx512 ? Isa::avx512 : Isa::avx2;
#else
  return Isa::baseline;
#endif
}

Isa capped_by(const char* name) {
  if (name == nullptr || *name == '\0') return best_isa();
  const auto is_named = [&](const char* known) { return strcasecmp(known, name) == 0; };
  const auto cap = static_cast<Isa>(std::ranges::find_if(kNames, is_named) - kNames.begin());
#ifdef MYOPS_WITH_TEST_ISAS
  if (cap == Isa::portable16 || cap == Isa::gpu_arithmetic)
    return best_isa() >= Isa::avx2 ? cap : Isa::baseline;
#endif
  TORCH_CHECK_VALUE(cap <= Isa::avx512,
                    "myops: MYOPS_CPU_CAPABILITY must be default, avx2 or avx512, but got '", name,
                    "'");
  return std::min(cap, best_isa());
}

std::atomic<Isa>& chosen() {
  static std::atomic<Isa> isa = capped_by(std::getenv("MYOPS_CPU_CAPABILITY"));
  return isa;
}

}  // namespace

Isa current_isa() { return chosen().load(std::memory_order_relaxed); }

const char* cpu_capability() { return kNames[static_cast<int>(current_isa())]; }

void cap_cpu_capability(const char* name) { chosen() = capped_by(name); }

bool built_with_cuda() {
#ifdef MYOPS_WITH_CUDA
  return true;
#else
  return false;
#endif
}

}  // namespace myops
