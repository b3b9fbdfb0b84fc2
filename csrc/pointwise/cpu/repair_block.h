// What the compiled loops share.
#pragma once

#include <myops/formula/real.h>
#include <myops/pointwise/cpu/table.h>

namespace myops::inline MYOPS_ISA::loops {

inline constexpr int kCacheLine = 64;

template <class Code, class V>
MYOPS_INLINE void repair_block(pointwise::cpu::Repair& repair, const auto& in, V* out) {
  typename V::Element rows[Code::kOperands * V::kLanes];
  auto* const results = rows + Code::kSources * V::kLanes;
  MYOPS_UNROLL
  for (int i = 0; i < Code::kSources; ++i) in[i].store(rows + i * V::kLanes);
  MYOPS_UNROLL
  for (int r = 0; r < Code::kResults; ++r) out[r].store(results + r * V::kLanes);
  repair.run(repair, rows, V::kLanes);
  MYOPS_UNROLL
  for (int r = 0; r < Code::kResults; ++r) out[r] = V::load(results + r * V::kLanes);
}

}  // namespace myops::inline MYOPS_ISA::loops
