#include <myops/formula/lower.h>
#include <myops/formula/repair.h>
#include <myops/formula/source.h>
#include <myops/generator/loops.h>

#include <numeric>
#include <set>
#include <utility>

namespace myops::generator {
namespace {

using formula::concat;
using formula::Derivation;
using formula::DerivedGraph;

// In the order of ElementType.
constexpr const char* kTypeNames[] = {"ForFloat32", "ForFloat64", "ForFloat16", "ForBFloat16"};

std::vector<int> range(int first, int end) {
  std::vector<int> numbers(end - first);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

pointwise::Roles roles_of(const DerivedGraph& routine) {
  const auto [inputs, arity, sources] = routine.arguments;
  // A Slope's backward is a scaling.
  pointwise::Roles roles{inputs, sources, routine.result_count(), 0,
                         !routine.gradients_in.empty() || routine.lineage.ends_with('s')};
  if (sources + roles.results > pointwise::kMaxLoopOperands) return roles;
  roles.parameters = (uint64_t{1} << arity) - (uint64_t{1} << inputs);
  for (size_t r = 0; r < routine.gradients_in.size(); ++r) {
    if (routine.arguments.is_parameter(routine.gradients_in[r]))
      roles.parameters |= uint64_t{1} << (sources + r);
  }
  return roles;
}

std::string scope_of(std::string_view library) { return concat("myops::generated::in_", library); }

// Those that pointwise/cuda/run.cpp may choose.
std::vector<const Body*> bodies_for(const Code& code) {
  std::vector<const Body*> bodies{&kGeneralBody};
  if (code.type != ElementType::float64) bodies.push_back(&kRowsBody);
  if (code.type != ElementType::float64 && code.roles.parameters != 0)
    bodies.push_back(&kColumnsBody);
  return bodies;
}

// A struct with a code for each type.
struct Loop {
  std::string key;  // A lineage, and for a stage its digest.
  std::string name = {};
  bool of_slope = false;
  std::array<std::string, kElementTypeCount> codes = {};
  std::vector<std::string> kernels = {};
};

Loop loop_of(std::string_view name, const DerivedGraph& routine) {
  if (routine.arguments.count + routine.result_count() > pointwise::kMaxLoopOperands) {
    formula::refuse_value(concat("myops: a compiled loop may have at most ",
                                 pointwise::kMaxLoopOperands, " arguments and results"));
  }
  Loop loop{routine.lineage};
  for (int type = 0; type < kElementTypeCount; ++type) {
    const formula::Graph graph = lower(routine.graph, {static_cast<ElementType>(type)});
    const Code code = code_of(name, routine, graph, static_cast<ElementType>(type));
    for (const Body* body : bodies_for(code)) loop.kernels.push_back(source_of(*body, code).text);
    loop.codes[type] = to_text(code);
  }
  return loop;
}

// Their CUDA kernels depend on the length of a row, and so none is built ahead.
void add_loops_of_stages(std::string_view name, const DerivedGraph& routine, uint64_t invariant,
                         std::vector<Loop>& loops) {
  for (int type = 0; type < kElementTypeCount; ++type) {
    const formula::Stages stages(routine, lower(routine.graph, {static_cast<ElementType>(type)}),
                                 invariant);
    for (const formula::Stage& stage : stages.list) {
      const Code code = code_of(name, routine, stage, static_cast<ElementType>(type));
      const std::string key = routine.lineage + kBeforeDigest + stage.digest();
      if (stage.only_passes_sources() || std::ranges::count(loops, key, &Loop::key) > 0 ||
          code.roles.sources + code.roles.results > pointwise::kMaxLoopOperands) {
        continue;
      }
      loops.emplace_back(Loop{key}).codes.fill(to_text(code));
    }
  }
}

// Loops with the same codes have the same name.
std::vector<Loop> loops_of(const Entry& entry) {
  const formula::Signature signature(entry.formula.description.signature);
  std::vector<Loop> loops;
  for (const Part* part : {&entry.formula, entry.slope ? &*entry.slope : nullptr}) {
    if (part == nullptr) continue;
    const DerivedGraph value(part->description);
    for (std::string_view lineage : part->lineages) {
      DerivedGraph routine = value;
      while (!lineage.empty())
        routine = {routine, formula::take_derivation(lineage), signature.name};
      if (routine.axes != 0) {
        add_loops_of_stages(signature.name, routine,
                            parameters_of_rows(value.graph, value.arguments), loops);
      } else {
        loops.emplace_back(loop_of(signature.name, routine)).of_slope = part != &entry.formula;
      }
    }
  }
  for (Loop& loop : loops) {
    const auto first = std::ranges::find(loops, loop.codes, &Loop::codes) - loops.begin();
    loop.name = concat("Routine", first, "_of_", signature.name);
  }
  return loops;
}

// Types that come to the same code share it.
std::string structs_of(const Loop& loop) {
  std::string text;
  std::string members;
  for (int type = 0; type < kElementTypeCount; ++type) {
    const auto first = std::ranges::find(loop.codes, loop.codes[type]) - loop.codes.begin();
    if (first == type) text += concat("struct ", kTypeNames[type], loop.name, loop.codes[type]);
    members += concat("  using ", kTypeNames[type], " = ", kTypeNames[first], loop.name, ";\n");
  }
  return concat(text, "struct ", loop.name, " {\n", members, "};\n\n");
}

std::string definition_of(const std::optional<Part>& part) {
  if (!part) return "{}";
  return concat('{', formula::to_literal(to_text(part->description)), ", ",
                formula::to_literal(part->domain), '}');
}

}  // namespace

Code code_of(std::string_view name, const DerivedGraph& routine, const formula::Graph& lowered,
             ElementType type) {
  return {name, roles_of(routine), routine.arguments, !routine.is_value(), lowered, type};
}

Code code_of(std::string_view name, const DerivedGraph& routine, const formula::Stage& stage,
             ElementType type) {
  const pointwise::Roles roles{.inputs = 0,
                               .sources = stage.arguments.count,
                               .results = static_cast<int>(stage.results.size()),
                               .parameters = 0,
                               .is_backward = true};
  return {name, roles, stage.arguments, !routine.is_value(), stage.graph, type, &stage};
}

std::string to_text(const Code& code) {
  const auto [inputs, sources, results, parameters, is_backward] = code.roles;
  const formula::Repairable on_cuda = repairable(code.graph, /*products_flush=*/false);
  std::string text =
      concat(" : pointwise::CodeWith<", inputs, ", ", sources, ", ", results, ", ", parameters,
             "U, ", is_backward, "> {\n  static constexpr formula::Repairable kRepairableOnCpu{",
             static_cast<int>(repairable(code.graph, code.is_derivative)),
             "};\n  static constexpr formula::Repairable kRepairableOnCuda{",
             static_cast<int>(on_cuda), "};\n", to_function(code.graph, code.arguments, "compute"));
  if (on_cuda != formula::Repairable::none) {
    text +=
        to_function(careful_graph(code.graph, code.arguments), code.arguments, "compute_carefully");
  }
  if (code.stage != nullptr && code.stage->varies != 0) {
    using Result = formula::Stage::Result;
    text += concat("  static constexpr uint64_t kByRow = ", code.stage->by_row,
                   "U, kSums = ", code.stage->results_of_kind(Result::sum),
                   "U, kMeans = ", code.stage->results_of_kind(Result::mean),
                   "U, kMaxima = ", code.stage->results_of_kind(Result::amax), "U;\n");
  }
  return text + "};\n";
}

cuda::Source source_of(const Body& body, const Code& code) {
  const ElementType type = body.takes_stored_type ? code.type : compute_type(code.type);
  const char* spelled = cuda::kTypeNames[static_cast<int>(type)];
  return {code.name, body.header, concat(body.name, "<Code, ", spelled, '>'),
          "struct Code" + to_text(code)};
}

std::vector<std::string> usual_lineages(const formula::Description& formula, int orders) {
  const formula::Signature signature(formula.signature);
  if (orders < 0 || signature.size > formula::kMostCompiledArguments) return {};
  std::vector<std::string> lineages{""};
  // Each order is taken in the inputs, and at the last in the parameters too.
  std::string parent;
  int sources = signature.size;
  int results = static_cast<int>(formula.graph.results().size());
  for (int order = 1; order <= std::min(orders, 3); ++order) {
    if (2 * sources + results > pointwise::kMaxLoopOperands) break;
    std::vector<int> streams = range(0, signature.inputs);
    std::ranges::copy(range(signature.size, sources), std::back_inserter(streams));
    const auto backward = [&](const std::vector<int>& wanted) {
      return parent + to_text(Derivation{Derivation::Kind::backward, wanted, range(0, results)});
    };
    const std::string in_inputs = backward(streams);
    lineages.push_back(in_inputs);
    if (signature.size > signature.inputs) lineages.push_back(backward(range(0, sources)));
    parent = in_inputs + '/';
    sources += std::exchange(results, static_cast<int>(streams.size()));
  }
  return lineages;
}

Sources sources_of(std::string_view library, std::span<const Entry> entries) {
  std::string structs;
  std::string calls;
  std::set<std::string> kernels;
  for (const Entry& entry : entries) {
    std::set<std::string> written;
    for (const Loop& loop : loops_of(entry)) {
      kernels.insert(loop.kernels.begin(), loop.kernels.end());
      if (!written.insert(loop.name).second) continue;
      structs += structs_of(loop);
      calls += concat(" X(::", scope_of(library), "::", loop.name, ");");
    }
  }
  return {concat("// Written by myops.\n// NOLINTBEGIN\n#pragma once\n\n",
                 "#include <myops/pointwise/routine_code.h>\n\nnamespace ", scope_of(library),
                 " {\n\n", structs, "}\n\n#undef MYOPS_FOR_EACH_ROUTINE\n",
                 "#define MYOPS_FOR_EACH_ROUTINE(X)", calls, "\n// NOLINTEND\n"),
          std::accumulate(kernels.begin(), kernels.end(), std::string())};
}

std::string definitions_source(std::string_view library, std::span<const Entry> entries) {
  std::string text = "#include <myops/pointwise/definition.h>\n\n";
  std::string definitions;
  std::set<std::string> stems;
  for (size_t i = 0; i < entries.size(); ++i) {
    const auto& [formula, slope, builtin, stem] = entries[i];
    if (stems.insert(stem).second) {
      text +=
          concat("#include \"", stem, ".loops.h\"\n#ifdef MYOPS_WITH_CUDA\n",
                 "alignas(8) [[gnu::section(\".nv_fatbin\")]] static const unsigned char kImage_",
                 stem, "[] = {\n#include \"", stem, ".fatbin.inc\"\n};\n#else\n",
                 "static constexpr const void* kImage_", stem, " = nullptr;\n#endif\n");
    }
    text += concat(
        "static constexpr std::initializer_list<myops::pointwise::CompiledRoutine> kRoutines", i,
        " = {\n");
    for (const Loop& loop : loops_of(entries[i])) {
      text += concat("    myops::pointwise::CompiledRoutine::of<", scope_of(library),
                     "::", loop.name, ">(\"", loop.key, "\", ", loop.of_slope, "),\n");
    }
    text += "};\n";
    definitions +=
        concat("    {", definition_of(formula), ", ", definition_of(slope), ", ",
               formula::to_literal(builtin), ", kRoutines", i, ", kImage_", stem, "},\n");
  }
  return concat(text, "static constexpr myops::pointwise::Definition kDefinitions[] = {\n",
                definitions, "};\n");
}

}  // namespace myops::generator
