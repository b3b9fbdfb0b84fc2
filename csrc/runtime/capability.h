// Which instruction set the CPU kernels use.
#pragma once

#include <myops/formula/compiler.h>

#include <cstdint>

namespace myops {

// Each name is also the MYOPS_ISA that its kernels are compiled with. Only test builds have the
// last two: the 16-lane code on portable vectors, and a GPU's methods with its errors.
enum class Isa : uint8_t { baseline, avx2, avx512, portable16, gpu_arithmetic };
inline constexpr int kIsaCount = 5;

// The best that the processor has, capped by MYOPS_CPU_CAPABILITY.
MYOPS_API Isa current_isa();

// "default", "avx2" or "avx512".
MYOPS_API const char* cpu_capability();

// Does what setting MYOPS_CPU_CAPABILITY does before the first call.
MYOPS_API void cap_cpu_capability(const char* name);

MYOPS_API bool built_with_cuda();

// A constant table of kernels, which the source compiled for `isa` defines. It is data, so reading
// it runs no instruction that the processor may lack. `Tag` tells tables of one type apart.
template <class Table, class Tag, Isa isa>
struct IsaTable {
  static const Table table;
};

template <class Table>
struct PerIsa {
  const Table* tables[kIsaCount];

  template <class Tag>
  static constexpr PerIsa of() {
    return {{
        &IsaTable<Table, Tag, Isa::baseline>::table,
#ifdef __x86_64__
        &IsaTable<Table, Tag, Isa::avx2>::table,
        &IsaTable<Table, Tag, Isa::avx512>::table,
#ifdef MYOPS_WITH_TEST_ISAS
        &IsaTable<Table, Tag, Isa::portable16>::table,
        &IsaTable<Table, Tag, Isa::gpu_arithmetic>::table,
#endif
#endif
    }};
  }

  [[nodiscard]] const Table& current() const {
    const Table* table = tables[static_cast<int>(current_isa())];
    return table != nullptr ? *table : *tables[0];
  }
};

}  // namespace myops
