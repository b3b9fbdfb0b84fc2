#include <myops/pointwise/execution/staged.h>

#include <numeric>

namespace myops::pointwise {
namespace {

// The compiled routine that has all of these results, and their places in it; or null.
const Routine* find_whole(const Routine& routine, const formula::Graph& lowered, ElementType type,
                          std::vector<int>& results) {
  std::string_view tried = "?";
  for (const CompiledRoutine& compiled : routine.formula.compiled_routines()) {
    std::string_view text = compiled.lineage;
    const std::string_view lineage = formula::take_until(text, generator::kBeforeDigest);
    if (std::exchange(tried, lineage) == lineage) continue;
    const Routine& whole = routine.formula.value.derive(lineage);
    if (whole.arguments.count != routine.arguments.count) continue;
    results = find_results(lowered, lower(whole.graph, {type}));
    // Which results are summed over their rows depends on whose gradients they are.
    const auto argument_of = [](const Routine& of, int result) {
      return of.gradients_in.empty() ? -1 : of.gradients_in[result];
    };
    bool fits = !results.empty();
    for (int r = 0; r < std::ssize(results); ++r)
      fits = fits && argument_of(whole, results[r]) == argument_of(routine, r);
    if (fits) return &whole;
  }
  return nullptr;
}

Specialization specialize_stage(const Routine& routine, const formula::Stage& stage,
                                ElementType type, bool may_use_loops) {
  Specialization made{type, stage.graph, nullptr, {}, {}, {}};
  const std::string key = routine.lineage + generator::kBeforeDigest + stage.digest();
  for (const CompiledRoutine& compiled : routine.formula.compiled_routines()) {
    if (may_use_loops && compiled.lineage == key) made.compiled = &compiled;
  }
  made.schedules =
      std::make_unique<cpu::Schedules>(stage.graph, stage.arguments, !routine.is_value());
  made.kernels = std::make_unique<cuda::Kernels>(
      generator::code_of(routine.formula.signature.name, routine, stage, type), nullptr);
  return made;
}

}  // namespace

StagedRoutine::StagedRoutine(const Routine& routine, formula::Types types, uint64_t invariant,
                             bool may_use_loops) {
  const ElementType type = types.in_float64 ? ElementType::float64 : types.result;
  formula::Graph lowered = lower(routine.graph, types);
  const Routine* computed = may_use_loops ? find_whole(routine, lowered, type, results) : nullptr;
  if (computed != nullptr) {
    lowered = lower(computed->graph, {type});
  } else {
    computed = &routine;
    results.resize(routine.result_count());
    std::iota(results.begin(), results.end(), 0);
  }
  outputs = computed->result_count();
  stages = std::make_unique<formula::Stages>(*computed, lowered, invariant);

  std::vector<bool> is_read(stages->varies.size());
  // NOLINTNEXTLINE(modernize-loop-convert): older versions of Clang cannot compile views.
  for (auto stage = stages->list.rbegin(); stage != stages->list.rend(); ++stage) {
    std::vector<bool> is_wanted;
    for (const formula::Stage::Result& result : stage->results) {
      is_wanted.push_back(result.kind == formula::Stage::Result::output
                              ? std::ranges::count(results, result.target) > 0
                              : static_cast<bool>(is_read[result.target]));
    }
    if (std::ranges::count(is_wanted, true) == 0) continue;
    for (const int value : stage->sources) is_read[value] = true;
    parts.push_front(
        {*stage, std::move(is_wanted), specialize_stage(*computed, *stage, type, may_use_loops)});
  }
  row_kernels =
      std::make_unique<cuda::RowKernels>(routine.formula.signature.name, *computed, *stages, type);
}

const StagedRoutine& Routine::staged(formula::Types types, uint64_t invariant,
                                     bool may_use_loops) const {
  const std::scoped_lock lock(specializing_);
  auto& made = staged_[{types, invariant, may_use_loops}];
  if (!made) made = std::make_shared<StagedRoutine>(*this, types, invariant, may_use_loops);
  return *made;
}

}  // namespace myops::pointwise
