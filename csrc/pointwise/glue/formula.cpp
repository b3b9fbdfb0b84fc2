#include <c10/util/Exception.h>
#include <c10/util/Synchronized.h>
#include <myops/pointwise/glue/formula.h>

#include <algorithm>

namespace myops::pointwise {
namespace {

using FormulasByKey = std::map<std::string, const Formula*, std::less<>>;

// Holds each operator's current formula, and no earlier one.
c10::Synchronized<FormulasByKey>& current_formulas() {
  static auto* formulas = new c10::Synchronized<FormulasByKey>;
  return *formulas;
}

}  // namespace

Formula::Formula(const std::string& op, const Definition& definition, const FormulaDefinition& part)
    : definition(definition),
      op(op),
      key(op + (&part == &definition.slope ? ".slope@" : "@") + definition.version),
      signature(definition.signature),
      domain(Constraint::parse(part.domain, signature)),
      zero_absorbs(part.zero_absorbs),
      is_slope(&part == &definition.slope) {
  graphs_[{}] = formula::Graph::of([&] {
    std::array<formula::Symbol, kMaxArguments> arguments;
    for (int i = 0; i < signature.size(); ++i) arguments[i] = formula::argument(i);
    return part.record(arguments.data());
  });
  for (int i = 0; i < signature.size(); ++i) {
    Orders first{};
    first[i] = 1;
    for (int j = 0; j < signature.size(); ++j)
      slope_reads_[i] |= graph(first).reads(j) ? 1U << j : 0;
  }
}

const Formula& Formula::define(const std::string& op, const Definition& definition) {
  auto* formula = new Formula(op, definition, definition.formula);
  if (definition.slope.record != nullptr) {
    formula->slope.reset(new Formula(op, definition, definition.slope));
  }
  current_formulas().withLock([&](FormulasByKey& formulas) {
    std::erase_if(formulas, [&](const auto& entry) { return entry.second->op == op; });
    formulas[formula->key] = formula;
    if (formula->slope) formulas[formula->slope->key] = formula->slope.get();
  });
  return *formula;
}

const Formula& Formula::find(std::string_view key) {
  return *current_formulas().withLock([&](const FormulasByKey& formulas) {
    const auto found = formulas.find(key);
    TORCH_CHECK(found != formulas.end(), "myops: this graph was recorded with the formula ", key,
                ", which has since been redefined or is not loaded. Run the forward pass again");
    return found->second;
  });
}

std::vector<std::string> Formula::keys() {
  return current_formulas().withLock([](const FormulasByKey& formulas) {
    std::vector<std::string> all;
    for (const auto& [key, formula] : formulas) all.push_back(key);
    return all;
  });
}

const formula::Graph& Formula::graph(const Orders& orders) const {
  const std::scoped_lock lock(mutex_);
  if (const auto found = graphs_.find(orders); found != graphs_.end()) return found->second;
  Orders lower = orders;
  auto* const raised = std::ranges::find_if(lower, [](int order) { return order > 0; });
  --*raised;
  return graphs_[orders] = graph(lower).derivative(static_cast<int>(raised - lower.begin()));
}

const cpu::Loops& Formula::cpu_loops(Kernel kernel) const {
  const cpu::Table& table = definition.cpu.current();
  return (is_slope ? table.slope : table.formula)[static_cast<int>(kernel)];
}

const cuda::Launchers& Formula::cuda_launchers(Kernel kernel) const {
  return (is_slope ? definition.cuda->slope : definition.cuda->formula)[static_cast<int>(kernel)];
}

bool Formula::has(Kernel kernel) const { return cpu_loops(kernel).for_float.general != nullptr; }

}  // namespace myops::pointwise
