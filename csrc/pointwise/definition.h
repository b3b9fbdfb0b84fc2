// All that the engine knows of a compiled formula: its text, and tables of pointers to loops.
// It includes no torch header, so an operator's own sources compile in seconds.
#pragma once

#include <myops/pointwise/cpu/table.h>
#include <myops/runtime/capability.h>

#include <span>

namespace myops::pointwise {

struct FormulaDefinition {
  const char* text;  // Null if there is no formula.
  const char* domain;
};

struct CompiledRoutine {
  template <class Routine>
  static constexpr CompiledRoutine of(const char* lineage, bool of_slope) {
    return {lineage, of_slope, Routine::ForFloat32::kSources, PerIsa<cpu::Loops>::of<Routine>()};
  }

  const char* lineage;  // For a stage of a routine, its digest follows.
  bool of_slope;
  int sources;
  PerIsa<cpu::Loops> cpu;
};

// The tag changes with the layout of this or of anything that a loop reads, so that a library built
// for another cannot register.
struct [[gnu::abi_tag("v5")]] Definition {
  FormulaDefinition formula;
  FormulaDefinition slope;
  const char* builtin;
  std::span<const CompiledRoutine> routines;
  const void* cuda_image;  // A fatbin with their kernels, or null.
};

// Adds an operator to a user's namespace, or gives the one of that name a new formula.
// `definition` must live as long as the process.
MYOPS_API void register_operator(const char* library, const Definition& definition);

// The same while a library loads, when an exception would abort the process. Returns null, or the
// reason for a refusal, which stays valid until this thread's next call.
MYOPS_API const char* try_register_operators(const char* library,
                                             std::span<const Definition> definitions);

}  // namespace myops::pointwise
