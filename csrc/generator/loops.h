// Writes the sources of a library of formulas. The generator and myops.define both use this.
#pragma once

#include <myops/formula/stages.h>
#include <myops/pointwise/cuda/row_grid.h>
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

// The steps of a routine, or of one of its stages, for tensors of one type.
struct Code {
  std::string_view name;  // The formula's.
  pointwise::Roles roles;
  formula::Arguments arguments;
  bool is_derivative;
  const formula::Graph& graph;  // Lowered.
  ElementType type;
  const formula::Stage* stage = nullptr;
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

// A compiled stage is known by its routine's lineage, this, and its digest.
inline constexpr char kBeforeDigest = '#';

Code code_of(std::string_view name, const formula::DerivedGraph& routine,
             const formula::Graph& lowered, ElementType type);
Code code_of(std::string_view name, const formula::DerivedGraph& routine,
             const formula::Stage& stage, ElementType type);

// What follows the name of its struct.
std::string to_text(const Code& code);

MYOPS_API cuda::Source source_of_rows(std::string_view name, const formula::DerivedGraph& routine,
                                      const formula::Stages& stages, ElementType type,
                                      pointwise::cuda::RowVariant variant);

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
