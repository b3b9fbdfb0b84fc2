// Takes the place of capability.cpp, which needs libtorch, in scripts/check-processors.
#include <myops/runtime/capability.h>

namespace myops {

Isa current_isa() { return Isa::baseline; }
const char* cpu_capability() { return "default"; }
void cap_cpu_capability(const char* /*name*/) {}

}  // namespace myops
