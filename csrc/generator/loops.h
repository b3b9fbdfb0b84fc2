// Writes the sources of a library of formulas. The generator and myops.define both use this.
#pragma once

#include <myops/formula/lineage.h>
#include <myops/pointwise/plan.h>
#include <myops/runtime/cuda/source.h>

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
  std::string stem = "formula";  // Of its files.
};

// A routine's steps for tensors of one type.
struct Code {
  std::string_view name;  // The formula's.
  const formula::DerivedGraph& routine;
  const formula::Graph& graph;  // Lowered.
  ElementType type;
};

// A template of a code and a type, which makes a CUDA body of them.
struct Body {
  const char* header;
  const char* name;
  bool takes_stored_type = false;  // And not the one computed in.
};

inline constexpr Body kGeneralBody{"pointwise/cuda/body.h", "pointwise::cuda::GeneralBody"};
inline constexpr Body kRowsBody{"pointwise/cuda/dense_body.h", "pointwise::cuda::RowsBody", true};
inline constexpr Body kColumnsBody{kRowsBody.header, "pointwise::cuda::ColumnsBody", true};

pointwise::Roles roles_of(const formula::DerivedGraph& routine);

MYOPS_API cuda::Source source_of(const Body& body, const Code& code);

// The value, and the derivatives that training asks for, up to that order.
MYOPS_API std::vector<std::string> usual_lineages(const formula::Description& formula, int orders);

struct Sources {
  // A struct for each routine, as pointwise/routine_code.h describes it, and a macro
  // MYOPS_FOR_EACH_ROUTINE that lists them.
  std::string loops;
  std::string kernels;  // Those that the engine may ask for, for nvcc.
};

MYOPS_API Sources sources_of(std::string_view library, std::span<const Entry> entries);

// The array kDefinitions. It includes each stem's .loops.h, and with MYOPS_WITH_CUDA its
// .fatbin.inc, which lists the bytes of its kernels.
MYOPS_API std::string definitions_source(std::string_view library, std::span<const Entry> entries);

}  // namespace myops::generator
