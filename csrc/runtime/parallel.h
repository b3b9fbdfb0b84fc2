#pragma once

#include <c10/util/FunctionRef.h>

#include <cstdint>
#include <optional>

namespace myops {

// Splits [0, count) among torch's threads, giving none fewer than `grain` items.
void parallel_for(int64_t count, int64_t grain, c10::function_ref<void(int64_t, int64_t)> body);

// While it lives, this thread's subnormal results become 0, or do not. Producing one costs some x86
// processors a hundred cycles, and slows whatever reads it next.
class SubnormalResults {
 public:
  explicit SubnormalResults(std::optional<bool> flush);  // With none, nothing changes.
  SubnormalResults(const SubnormalResults&) = delete;
  SubnormalResults& operator=(const SubnormalResults&) = delete;
  ~SubnormalResults();

 private:
  [[maybe_unused]] bool changed_ = false;
};

}  // namespace myops
