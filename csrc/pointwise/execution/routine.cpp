#include <myops/pointwise/execution/formula.h>

namespace myops::pointwise {

cpu::Method Specialization::cpu_method() const {
  if (compiled == nullptr) return {nullptr, schedules.get()};
  return {&compiled->cpu.current().for_type[static_cast<int>(type)], schedules.get()};
}

Routine::Routine(const Formula& formula) : DerivedGraph(formula.description), formula(formula) {}

Routine::Routine(const Routine& parent, const Derivation& derivation)
    : DerivedGraph(parent, derivation, parent.formula.op), formula(parent.formula) {}

std::vector<bool> Routine::arguments_read() const {
  std::vector<bool> is_read(arguments.count);
  for (const formula::Step& step : graph.steps()) {
    if (step.operation == formula::Operation::argument) is_read[position_of(step)] = true;
  }
  return is_read;
}

const Routine& Routine::derive(const Derivation& derivation) const {
  const std::scoped_lock lock(deriving_);
  if (const auto found = children_.find(derivation); found != children_.end()) {
    return *found->second;
  }
  std::unique_ptr<const Routine> child(new Routine(*this, derivation));
  return *(children_[derivation] = std::move(child));
}

const Routine& Routine::derive(std::string_view lineage) const {
  const Routine* routine = this;
  while (!lineage.empty()) routine = &routine->derive(formula::take_derivation(lineage));
  return *routine;
}

const Specialization& Routine::specialized(formula::Types types) const {
  const std::scoped_lock lock(specializing_);
  const auto found = specializations_.find(types);
  if (found != specializations_.end()) return found->second;
  return specializations_.emplace(types, specialize(types)).first->second;
}

// A loop serves whatever routine has its steps, so it cannot give other answers than the evaluator.
Specialization Routine::specialize(formula::Types types) const {
  const ElementType type = types.in_float64 ? ElementType::float64 : types.result;
  Specialization made{type, lower(graph, types), nullptr, {}, {}, {}};
  const Routine* computed = this;
  formula::Graph scheduled = made.graph;
  for (const CompiledRoutine& compiled : formula.compiled_routines()) {
    if (compiled.of_slope != formula.is_slope || compiled.sources != arguments.count ||
        std::string_view(compiled.lineage).find(generator::kBeforeDigest) !=
            std::string_view::npos) {
      continue;
    }
    const Routine& routine = formula.value.derive(compiled.lineage);
    formula::Graph whole = lower(routine.graph, {type});
    made.results = find_results(made.graph, whole);
    if (made.results.empty()) continue;
    made.compiled = &compiled;
    computed = &routine;
    scheduled = std::move(whole);
    break;
  }
  made.schedules = std::make_unique<cpu::Schedules>(std::move(scheduled), arguments, !is_value());
  made.kernels = std::make_unique<cuda::Kernels>(
      generator::code_of(formula.signature.name, *computed, made.schedules->graph, type),
      made.compiled != nullptr ? formula.definition->cuda_image : nullptr);
  return made;
}

}  // namespace myops::pointwise
