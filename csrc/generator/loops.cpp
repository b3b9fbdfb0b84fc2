#include <myops/formula/errors.h>
#include <myops/formula/lineage.h>
#include <myops/formula/lower.h>
#include <myops/formula/repair.h>
#include <myops/formula/source.h>
#include <myops/generator/loops.h>
#include <myops/pointwise/plan.h>

#include <numeric>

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

// A prefix keeps a name from being a keyword.
std::string namespace_of(std::string_view library, const Entry& entry) {
  const formula::Signature signature(entry.formula.description.signature);
  return concat("myops::generated::in_", library, "::of_", signature.name);
}

std::string code_of(const DerivedGraph& routine, ElementType type) {
  const formula::Graph graph = lower(routine.graph, {type});
  const bool is_derivative = !routine.is_value();
  const formula::Repairable on_cuda = repairable(graph, /*products_flush=*/false);
  std::string text =
      concat("  static constexpr formula::Repairable kRepairableOnCpu{",
             static_cast<int>(repairable(graph, is_derivative)),
             "};\n  static constexpr formula::Repairable kRepairableOnCuda{",
             static_cast<int>(on_cuda), "};\n", to_function(graph, "compute", is_derivative));
  if (on_cuda == formula::Repairable::none) return text;
  return text +
         to_function(careful_graph(graph, routine.arguments), "compute_carefully", is_derivative);
}

std::string roles_of(const DerivedGraph& routine) {
  const auto [inputs, arity, sources] = routine.arguments;
  if (sources + routine.result_count() > pointwise::kMaxLoopOperands) {
    formula::refuse_value(concat("myops: a compiled loop may have at most ",
                                 pointwise::kMaxLoopOperands, " arguments and results"));
  }
  uint64_t parameters = (uint64_t{1} << arity) - (uint64_t{1} << inputs);
  for (size_t r = 0; r < routine.gradients_in.size(); ++r) {
    if (routine.arguments.is_parameter(routine.gradients_in[r]))
      parameters |= uint64_t{1} << (sources + r);
  }
  return concat("pointwise::CodeWith<", inputs, ", ", sources, ", ", routine.result_count(), ", ",
                parameters, "U, ", !routine.gradients_in.empty(), ">");
}

// Types that come to the same code share it.
std::string structs_of(const Part& part, std::string_view lineage, bool of_slope,
                       const std::string& name) {
  DerivedGraph routine(part.description);
  while (!lineage.empty())
    routine = {routine, formula::take_derivation(lineage), part.description.signature};
  std::string text;
  std::string members = concat("  static constexpr auto kLineage = \"", routine.lineage,
                               "\";\n  static constexpr bool kOfSlope = ", of_slope, ";\n");
  std::vector<std::string> codes;
  for (int type = 0; type < kElementTypeCount; ++type) {
    const bool is_new = type == 0 || depends_on_types(routine.graph);
    codes.push_back(is_new ? code_of(routine, static_cast<ElementType>(type)) : codes[0]);
    const auto first = std::ranges::find(codes, codes.back()) - codes.begin();
    if (first == type) {
      text += concat("struct ", name, kTypeNames[type], " : ", roles_of(routine), " {\n",
                     codes.back(), "};\n");
    }
    members += concat("  using ", kTypeNames[type], " = ", name, kTypeNames[first], ";\n");
  }
  return concat(text, "struct ", name, " {\n", members, "};\n\n");
}

std::string definition_of(const std::optional<Part>& part) {
  if (!part) return "{}";
  return concat('{', formula::to_literal(to_text(part->description)), ", ",
                formula::to_literal(part->domain), '}');
}

}  // namespace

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

std::string loops_header(std::string_view library, std::span<const Entry> entries) {
  std::string text =
      "// Written by myops.\n// NOLINTBEGIN\n#pragma once\n\n#include "
      "<myops/pointwise/routine_code.h>\n\n";
  std::string calls;
  for (const Entry& entry : entries) {
    const std::string scope = namespace_of(library, entry);
    text += "namespace " + scope + " {\n\n";
    std::string names;
    int count = 0;
    const auto add = [&](const Part& part, bool of_slope) {
      for (const std::string& lineage : part.lineages) {
        const std::string name = concat("Routine", count++);
        text += structs_of(part, lineage, of_slope, name);
        names += (names.empty() ? "" : ", ") + name;
        calls += concat(" X(::", scope, "::", name, ");");
      }
    };
    add(entry.formula, false);
    if (entry.slope) add(*entry.slope, true);
    text += "using Routines = pointwise::RoutineList<" + names + ">;\n\n}\n\n";
  }
  return text + "#undef MYOPS_FOR_EACH_ROUTINE\n#define MYOPS_FOR_EACH_ROUTINE(X)" + calls +
         "\n// NOLINTEND\n";
}

std::string definitions_source(std::string_view library, std::span<const Entry> entries) {
  std::string text =
      "#include <myops/pointwise/describe.h>\n\n"
      "static constexpr myops::pointwise::Definition kDefinitions[] = {\n";
  for (const Entry& entry : entries) {
    text += concat("    {", definition_of(entry.formula), ", ", definition_of(entry.slope), ", ",
                   formula::to_literal(entry.builtin), ",\n     myops::pointwise::kCompiled<",
                   namespace_of(library, entry), "::Routines>},\n");
  }
  return text + "};\n";
}

}  // namespace myops::generator
