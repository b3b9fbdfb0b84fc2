// Runs all of a routine's stages on a few rows at a time, while those are in the cache.
#pragma once

#include <myops/formula/stages.h>
#include <myops/pointwise/cpu/table.h>

namespace myops::pointwise::cpu {

// Longer rows would not stay in the cache, and could leave threads idle.
inline constexpr int64_t kLongestRow = 1 << 17;

struct RowStage {
  const formula::Stage& stage;
  const std::vector<bool>& is_wanted;  // For each result.
  Method method;
};

// The plan's axis 0 is the row, and its sources are the first values. Each sum counts a whole row.
void run_rows(const Plan& plan, const formula::Stages& stages, std::span<const RowStage> wanted);

}  // namespace myops::pointwise::cpu
