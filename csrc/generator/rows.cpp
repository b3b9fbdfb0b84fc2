// Writes the code that pointwise/cuda/row_body.h runs.
#include <myops/generator/loops.h>

#include <bit>

namespace myops::generator {

cuda::Source source_of_rows(std::string_view name, const formula::DerivedGraph& routine,
                            const formula::Stages& stages, ElementType type,
                            pointwise::cuda::RowVariant variant) {
  using formula::concat;
  using Result = formula::Stage::Result;
  const auto form = [](formula::Axes varies) {
    return varies != 0 ? "typename Team::Elements " : "typename Team::Scalar ";
  };
  const int sources = routine.arguments.count + static_cast<int>(stages.shape_values.size());
  std::string structs, before, each_row, after;
  std::set<int> loaded;
  for (size_t value = 0; value < stages.varies.size(); ++value)
    before += concat("    ", form(stages.varies[value]), 'v', value, ";\n");
  for (size_t s = 0; s < stages.list.size(); ++s) {
    const formula::Stage& stage = stages.list[s];
    const std::string out = concat("out", s);
    structs += concat("struct Stage", s, to_text(code_of(name, routine, stage, type)));
    each_row += concat("      ", form(stage.varies), out, '[', stage.results.size(),
                       "];\n      team.template compute<Stage", s, ">(", out);
    for (const int value : stage.sources) {
      each_row += concat(", v", value);
      if (value < sources) loaded.insert(value);
    }
    each_row += ");\n";
    for (size_t r = 0; r < stage.results.size(); ++r) {
      const auto& [kind, target, axes, extent] = stage.results[r];
      const std::string result = concat(out, '[', r, ']');
      if (kind == Result::output) {
        before += concat("    ", form(stage.varies), "total", target, ";\n    team.clear(total",
                         target, ");\n");
        each_row +=
            concat("      team.template deliver<", target, ">(", result, ", total", target, ");\n");
        after += concat("    team.template finish<", target, ">(total", target, ");\n");
        continue;
      }
      const char* reduction = kind == Result::kept   ? ""
                              : kind == Result::sum  ? "team.sum"
                              : kind == Result::mean ? "team.mean"
                                                     : "team.amax";
      each_row += concat("      v", target, " = ", reduction, '(', result, ");\n");
    }
  }
  before += "    do {\n";
  for (const int value : loaded) before += concat("      team.load(", value, ", v", value, ");\n");
  const auto held =
      std::ranges::count_if(stages.varies, [](formula::Axes own) { return own != 0; }) +
      std::popcount(variant.totals);
  return {name, "pointwise/cuda/row_body.h",
          concat("pointwise::cuda::RowBody<Code, ",
                 cuda::kTypeNames[static_cast<int>(compute_type(type))],
                 ", pointwise::cuda::RowVariant{", variant.packs, ", ", variant.totals, "U, ",
                 variant.dense, "U, ", variant.is_full, "}>"),
          concat(structs, "struct Code {\n  static constexpr int kSources = ", sources,
                 ", kResults = ", routine.result_count(), ", kRowsHeld = ", held,
                 ";\n  template <class Team>\n  MYOPS_DEVICE static void run(Team& team) {\n",
                 before, each_row, "    } while (team.move_on());\n", after, "  }\n};\n")};
}

}  // namespace myops::generator
