// Writes the sources of a library of formulas. The generator and myops.define both use this.
#pragma once

#include <myops/formula/text.h>

namespace myops::generator {

// A graph with what its parameters must satisfy, and the lineages of the routines to compile.
struct Part {
  formula::Description description;
  std::string domain = {};
  std::vector<std::string> lineages = {};
};

struct Entry {
  Part formula;
  std::optional<Part> slope = {};
  std::string builtin = {};
};

// The value, and the derivatives that training asks for, up to that order.
MYOPS_API std::vector<std::string> usual_lineages(const formula::Description& formula, int orders);

// A struct for each routine, as pointwise/routine_code.h describes it, and a macro
// MYOPS_FOR_EACH_ROUTINE that lists them.
MYOPS_API std::string loops_header(std::string_view library, std::span<const Entry> entries);

// The array kDefinitions. The entries' headers of loops must come before it.
MYOPS_API std::string definitions_source(std::string_view library, std::span<const Entry> entries);

}  // namespace myops::generator
