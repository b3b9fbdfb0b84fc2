#include <myops/formula/lower.h>
#include <myops/formula/repair.h>
#include <myops/formula/source.h>
#include <myops/generator/loops.h>

#include <numeric>
#include <set>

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

// Calls `visit(name, part, lineage, of_slope)`, with the name of each routine's struct.
void for_each_routine(const Entry& entry, auto visit) {
  const formula::Signature signature(entry.formula.description.signature);
  int count = 0;
  for (const Part* part : {&entry.formula, entry.slope ? &*entry.slope : nullptr}) {
    if (part == nullptr) continue;
    for (const std::string& lineage : part->lineages) {
      visit(concat("Routine", count++, "_of_", signature.name), *part, lineage,
            part != &entry.formula);
    }
  }
}

std::string scope_of(std::string_view library) { return concat("myops::generated::in_", library); }

// What follows the name of its struct.
std::string to_text(const Code& code) {
  const auto [inputs, sources, results, parameters, is_backward] = roles_of(code.routine);
  const bool is_derivative = !code.routine.is_value();
  const formula::Repairable on_cuda = repairable(code.graph, /*products_flush=*/false);
  std::string text = concat(
      " : pointwise::CodeWith<", inputs, ", ", sources, ", ", results, ", ", parameters, "U, ",
      is_backward, "> {\n  static constexpr formula::Repairable kRepairableOnCpu{",
      static_cast<int>(repairable(code.graph, is_derivative)),
      "};\n  static constexpr formula::Repairable kRepairableOnCuda{", static_cast<int>(on_cuda),
      "};\n", to_function(code.graph, code.routine.arguments, "compute"));
  if (on_cuda != formula::Repairable::none) {
    text += to_function(careful_graph(code.graph, code.routine.arguments), code.routine.arguments,
                        "compute_carefully");
  }
  return text + "};\n";
}

// Those that pointwise/cuda/run.cpp may choose.
std::vector<const Body*> bodies_for(const Code& code) {
  const pointwise::Roles roles = roles_of(code.routine);
  std::vector<const Body*> bodies{&kGeneralBody};
  if (code.type != ElementType::float64) bodies.push_back(&kRowsBody);
  if (code.type != ElementType::float64 && roles.parameters != 0) bodies.push_back(&kColumnsBody);
  return bodies;
}

// Types that come to the same code share it, and a kernel that two of them ask for is listed once.
std::string structs_of(const std::string& name, const Part& part, std::string_view lineage,
                       std::set<std::string>& kernels) {
  const formula::Signature signature(part.description.signature);
  DerivedGraph routine(part.description);
  while (!lineage.empty()) routine = {routine, formula::take_derivation(lineage), signature.name};
  if (routine.arguments.count + routine.result_count() > pointwise::kMaxLoopOperands) {
    formula::refuse_value(concat("myops: a compiled loop may have at most ",
                                 pointwise::kMaxLoopOperands, " arguments and results"));
  }
  std::string text;
  std::string members;
  std::vector<std::string> codes;
  for (int type = 0; type < kElementTypeCount; ++type) {
    const formula::Graph graph = lower(routine.graph, {static_cast<ElementType>(type)});
    const Code code{signature.name, routine, graph, static_cast<ElementType>(type)};
    for (const Body* body : bodies_for(code)) kernels.insert(source_of(*body, code).text);
    const std::string& own = codes.emplace_back(to_text(code));
    const auto first = std::ranges::find(codes, own) - codes.begin();
    if (first == type) text += concat("struct ", kTypeNames[type], name, own);
    members += concat("  using ", kTypeNames[type], " = ", kTypeNames[first], name, ";\n");
  }
  return concat(text, "struct ", name, " {\n", members, "};\n\n");
}

std::string definition_of(const std::optional<Part>& part) {
  if (!part) return "{}";
  return concat('{', formula::to_literal(to_text(part->description)), ", ",
                formula::to_literal(part->domain), '}');
}

}  // namespace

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
    for_each_routine(entry, [&](auto&& name, auto& part, auto& lineage, bool /*of_slope*/) {
      structs += structs_of(name, part, lineage, kernels);
      calls += concat(" X(::", scope_of(library), "::", name, ");");
    });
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
    for_each_routine(entries[i], [&](auto&& name, auto& /*part*/, auto& lineage, bool of_slope) {
      text += concat("    myops::pointwise::CompiledRoutine::of<", scope_of(library), "::", name,
                     ">(\"", lineage, "\", ", of_slope, "),\n");
    });
    text += "};\n";
    definitions +=
        concat("    {", definition_of(formula), ", ", definition_of(slope), ", ",
               formula::to_literal(builtin), ", kRoutines", i, ", kImage_", stem, "},\n");
  }
  return concat(text, "static constexpr myops::pointwise::Definition kDefinitions[] = {\n",
                definitions, "};\n");
}

}  // namespace myops::generator
