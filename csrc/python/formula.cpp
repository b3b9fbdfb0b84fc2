#include <myops/formula/source.h>
#include <myops/generator/loops.h>
#include <myops/pointwise/execution/staged.h>
#include <myops/pointwise/schemas/operator.h>
#include <myops/python/formula.h>
#include <pybind11/stl.h>
#include <torch/csrc/Exceptions.h>

namespace myops {
namespace {

namespace py = pybind11;
using formula::Operation;
using formula::Recording;
using formula::Step;
using pointwise::Formula;

// So that torch's errors become Python's own.
template <class Function>
auto translating(Function function) {
  return torch::wrap_pybind_function(std::move(function));
}

void check_step(const Recording& recording, int step, char kind) {
  TORCH_CHECK_VALUE(
      step >= 0 && step < recording.size() && row_of(recording[step].operation).gives == kind,
      "myops: a step does not fit where it is read");
}

int add_step(Recording& recording, const std::string& name, const std::vector<int>& operands,
             double number, bool zero_absorbs) {
  Step step = formula::step_named(name).value_or(Step{Operation::primitive, -1, -1, -1, 0, -1});
  const std::string_view reads = row_of(step.operation).reads;
  const bool ends_list = step.operation == Operation::route && operands.size() == 2;
  TORCH_CHECK_VALUE(step.primitive >= 0 && (operands.size() == reads.size() || ends_list),
                    "myops: there is no operation ", name, " of ", operands.size(), " operands");
  int* const places[] = {&step.a, &step.b, &step.c};
  for (size_t i = 0; i < operands.size(); ++i)
    check_step(recording, *places[i] = operands[i], reads[i]);
  step.value = std::isnan(number) ? math::kNaN : number;
  TORCH_CHECK_VALUE(fault_in_number(step) == nullptr, "myops: ", fault_in_number(step));
  step.zero_absorbs = zero_absorbs && !operands.empty();
  return recording.add_as_written(step);
}

// Its name, its operands, its number and its zero_absorbs.
py::tuple describe_step(const Step& step) {
  std::vector<int> operands;
  std::ranges::copy_if(operands_of(step), std::back_inserter(operands),
                       [](int i) { return i >= 0; });
  return py::make_tuple(name_of(step), operands, step.value, step.zero_absorbs);
}

// With `zero_absorbs`, every step has it. The parser checks the graph, and makes it canonical.
PythonFormula finish(const Recording& recording, const std::string& signature,
                     const std::vector<int>& results, bool zero_absorbs) {
  for (const int result : results) check_step(recording, result, 'n');
  TORCH_CHECK_VALUE(signature.find('\n') == signature.npos, "myops: a signature has one line");
  Recording marked;
  const auto mark = [&](Step step, int) {
    step.zero_absorbs = step.a >= 0 && (step.zero_absorbs || zero_absorbs);
    return marked.add_as_written(step);
  };
  const formula::Description description{signature,
                                         marked.finish(replay(recording.finish(results), mark))};
  return {Formula::of(formula::parse(to_text(description)))};
}

// The name, how many inputs there are, and each argument's name and default.
py::tuple read_signature(const std::string& text) {
  const formula::Signature signature(text);
  py::list arguments;
  for (const auto& [name, default_value, same_as] :
       std::span(signature.arguments, signature.size)) {
    arguments.append(py::make_tuple(name, default_value));
  }
  return py::make_tuple(signature.name, signature.inputs, arguments);
}

// Each clause: a position, a limit, and whether values below, at and above it are admitted.
py::list domain_of(const Formula& formula) {
  py::list clauses;
  for (const pointwise::Constraint& clause : formula.domain) {
    clauses.append(py::make_tuple(clause.position, clause.limit, clause.admits_less,
                                  clause.admits_equal, clause.admits_greater));
  }
  return clauses;
}

// In float32, and with one value for each row wherever that is expected.
bool is_compiled(const pointwise::Routine& routine) {
  const formula::Types types{ElementType::float32};
  if (routine.axes == 0) return routine.specialized(types).compiled != nullptr;
  const auto& parts = routine.staged(types, routine.formula.parameters_of_rows, true).parts;
  return std::ranges::all_of(parts, [](const auto& part) {
    return part.specialized.compiled != nullptr || part.stage.only_passes_sources();
  });
}

// By their names.
std::map<std::string, std::string> sources_of(const PythonFormula& self, const std::string& library,
                                              const std::vector<std::string>& lineages) {
  TORCH_CHECK_VALUE(formula::is_identifier(library), "myops: a namespace must be an identifier");
  const generator::Entry entry[] = {{{self.pointer->description, "", lineages}}};
  const auto [loops, kernels] = generator::sources_of(library, entry);
  return {{"formula.loops.h", loops},
          {"formula.cu", kernels},
          {"definitions.h", definitions_source(library, entry)}};
}

}  // namespace

void bind_formulas(py::module_& module) {
  const auto read = [](const std::string& text) {
    return PythonFormula{Formula::of(formula::parse(text))};
  };
  const auto of = [](auto get) {
    return [=](const PythonFormula& self) { return get(*self.pointer); };
  };
  const auto text = of([](const Formula& f) { return to_text(f.description); });
  py::class_<PythonFormula>(module, "Formula")
      .def(py::init(translating(read)))
      .def_static("named",
                  [](const std::string& name) -> std::optional<PythonFormula> {
                    const auto found = Formula::named(name);
                    return found ? std::optional(PythonFormula{found}) : std::nullopt;
                  })
      .def_static("find", translating([](const std::string& key) {
                    return PythonFormula{Formula::find(key)};
                  }))
      .def_property_readonly("text", text)
      .def_property_readonly("version", of([](const Formula& f) { return f.version; }))
      .def_property_readonly("signature",
                             of([](const Formula& f) { return f.description.signature; }))
      .def_property_readonly("inputs", of([](const Formula& f) { return f.signature.inputs; }))
      .def_property_readonly("key", of([](const Formula& f) { return f.key; }))
      .def_property_readonly("axes", of([](const Formula& f) { return f.shapes.axes; }))
      .def_property_readonly("least_rank",
                             of([](const Formula& f) { return f.shapes.least_rank(); }))
      .def_property_readonly("last_axes", of([](const Formula& f) { return f.shapes.last_axes; }))
      .def_property_readonly("is_pointwise",
                             of([](const Formula& f) { return f.shapes.is_pointwise(); }))
      .def_property_readonly("domain", of(domain_of))
      .def_property_readonly("is_worth_compiling",
                             of([](const Formula& f) { return is_worth_compiling(f.description); }))
      .def_property_readonly("results",
                             of([](const Formula& f) { return f.description.graph.results(); }))
      .def_property_readonly("steps", of([](const Formula& f) {
                               py::list steps;
                               for (const Step& step : f.description.graph.steps())
                                 steps.append(describe_step(step));
                               return steps;
                             }))
      .def("header", translating([](const PythonFormula& self, const std::string& struct_name) {
             return to_header(self.pointer->description, struct_name);
           }))
      .def("renamed", translating([](const PythonFormula& self, const std::string& name) {
             formula::Description description = self.pointer->description;
             description.signature.replace(0, description.signature.find('('), name);
             return PythonFormula{Formula::of(description)};
           }))
      .def("usual_lineages",
           [](const PythonFormula& self, int orders) {
             return generator::usual_lineages(self.pointer->description, orders);
           })
      .def("sources", translating(sources_of))
      .def("is_compiled", translating([](const PythonFormula& self, const std::string& lineage) {
             return is_compiled(self.pointer->value.derive(lineage));
           }))
      .def("__repr__", text)
      .def("__hash__", of([](const Formula& f) { return std::hash<std::string>()(f.version); }))
      .def(
          "__eq__",
          [](const PythonFormula& a, const PythonFormula& b) {
            return a.pointer->version == b.pointer->version;
          },
          py::is_operator())
      .def(py::pickle(text, translating(read)));
  py::class_<Recording>(module, "Recording")
      .def(py::init())
      .def("add", translating(add_step))
      .def("finish", translating(finish));
  module.def("formula_of", translating([](const std::string& name) {
               return PythonFormula{pointwise::find_operator(name).formula()};
             }));
  module.def("unnamed_formula_count", Formula::unnamed_count);
  module.def("read_signature", translating(read_signature));
  // The kinds of each operation's operands and of its result. The others are primitives.
  py::dict kinds;
  for (const formula::OperationRow& row : formula::kOperations)
    kinds[py::cast(row.name)] = py::make_tuple(row.reads, row.gives);
  module.attr("OPERATIONS") = kinds;
}

}  // namespace myops
