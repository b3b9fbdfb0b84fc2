#include <myops/formula/errors.h>
#include <myops/formula/range.h>
#include <myops/formula/repair.h>
#include <myops/formula/stages.h>

#include <algorithm>
#include <bit>
#include <map>

namespace myops::formula {
namespace {

// A step that costs this many additions is kept for a later stage, and not computed again.
constexpr int kWorthKeeping = 8;

class Cutter {
 public:
  Cutter(const Graph& graph, Arguments arguments, uint64_t invariant, Stages& stages)
      : graph_(graph),
        steps_(graph.steps()),
        is_computed_(steps_computed(graph)),
        extents_(extents_of(graph)),
        stages_(stages),
        facts_(steps_.size()),
        one_(arguments.count) {
    for (int i = 0; i < arguments.count; ++i) {
      const Step step{.operation = Operation::argument, .value = static_cast<double>(i)};
      stages.varies.push_back(variation_of(step, {}, stages.axes, invariant));
    }
    stages.shape_values.push_back({Operation::length, 0, {}});  // A 1, for a stage with no source.
    stages.varies.push_back(0);
    for (size_t i = 0; i < steps_.size(); ++i) {
      varies_.push_back(variation_of(steps_[i], varies_, stages.axes, invariant));
      if (is_computed_[i]) study(static_cast<int>(i), arguments);
    }
  }

  void cut(const std::vector<bool>& summed) {
    int end = 0;
    for (const int result : graph_.results()) end = std::max(end, facts_[result].time);
    for (int r = 0; r < std::ssize(summed); ++r) {
      const Turn turn = turn_of(end, summed[r] ? 0 : stages_.axes);
      ask(turn, graph_.results()[r], {Stage::Result::output, r});
    }
    for (int i = 0; i < std::ssize(steps_); ++i) {
      if (is_computed_[i] && is_reduction(steps_[i].operation)) ask_for_reduction(i);
    }
    find_first_turns();
    // A stage may ask earlier ones for more, so the last is settled first.
    // NOLINTNEXTLINE(modernize-loop-convert): older versions of Clang cannot compile views.
    for (auto draft = drafts_.rbegin(); draft != drafts_.rend(); ++draft) {
      stages_.list.push_back(settle(draft->first, draft->second));
    }
    std::ranges::reverse(stages_.list);
  }

 private:
  // A stage's place in the order. At one time, what varies less is computed first.
  struct Turn {
    int time, axis_count;
    Axes varies;

    auto operator<=>(const Turn& other) const = default;
  };

  struct Facts {
    int time = 0;                      // How many reductions in a row lead to the step.
    int cost = 0;                      // Of computing it from the sources of its stage.
    int value = -1;                    // Its number, once it is passed between stages.
    Turn first_turn{kMaxSteps, 0, 0};  // The earliest that computes it.
    bool is_given = false;             // No stage computes it element by element.
    bool has_factor = false;
    bool is_constant = false;
  };

  struct Draft {
    std::vector<int> steps;
    std::vector<Stage::Result> results;
  };

  static Turn turn_of(int time, Axes varies) { return {time, std::popcount(varies), varies}; }

  [[nodiscard]] Turn turn_of(int step) const { return turn_of(facts_[step].time, varies_[step]); }

  static int cost_of(const Step& step) {
    if (step.operation == Operation::divide) return kWorthKeeping / 2;
    const bool is_slow = step.operation == Operation::power || step.operation == Operation::fmod ||
                         (step.operation == Operation::primitive && step.primitive >= rows::sqrt &&
                          step.primitive < rows::to_float32);
    return is_slow ? kWorthKeeping : step.a < 0 ? 0 : 1;
  }

  void study(int index, Arguments arguments) {
    const Step& step = steps_[index];
    Facts& facts = facts_[index];
    facts.is_given = is_reduction(step.operation) || step.operation == Operation::argument ||
                     step.operation == Operation::length || step.operation == Operation::index;
    if (step.operation == Operation::argument) {
      facts.value = position_of(step);
      facts.has_factor = position_of(step) >= arguments.arity;
      return;
    }
    if (step.operation == Operation::length || step.operation == Operation::index) {
      stages_.shape_values.push_back(
          {step.operation, axes_of(step), step.a < 0 ? Extent{} : extents_[step.a]});
      number(index);
      return;
    }
    facts.is_constant = !is_reduction(step.operation);
    facts.cost = cost_of(step);
    for (const int operand : value_operands_of(step)) {
      if (operand < 0) continue;
      const Facts& read = facts_[operand];
      facts.time = std::max(facts.time, read.time);
      facts.has_factor = facts.has_factor || read.has_factor;
      facts.is_constant = facts.is_constant && read.is_constant;
      if (varies_[operand] == varies_[index])
        facts.cost = std::min(kWorthKeeping, facts.cost + read.cost);
    }
    if (is_reduction(step.operation)) ++facts.time, facts.cost = 0;
  }

  int number(int step) {
    stages_.varies.push_back(varies_[step]);
    return facts_[step].value = static_cast<int>(stages_.varies.size()) - 1;
  }

  void ask(Turn turn, int step, const Stage::Result& result) {
    drafts_[turn].steps.push_back(step);
    drafts_[turn].results.push_back(result);
  }

  void ask_for_reduction(int index) {
    const Step& step = steps_[index];
    const auto kind = step.operation == Operation::sum    ? Stage::Result::sum
                      : step.operation == Operation::mean ? Stage::Result::mean
                                                          : Stage::Result::amax;
    ask(turn_of(step.a), step.a,
        {kind, number(index), axes_of(step), step.b < 0 ? Extent{} : extents_[step.b]});
  }

  void find_first_turns() {
    const auto need = [&](int step, Turn turn) {
      const bool is_own = varies_[step] == turn.varies;
      facts_[step].first_turn = std::min(facts_[step].first_turn, is_own ? turn : turn_of(step));
    };
    for (const auto& [turn, draft] : drafts_) {
      for (const int step : draft.steps) need(step, turn);
    }
    for (auto i = std::ssize(steps_) - 1; i >= 0; --i) {
      if (!is_computed_[i] || facts_[i].is_given) continue;
      for (const int operand : operands_of(steps_[i])) {
        if (operand >= 0) need(operand, facts_[i].first_turn);
      }
    }
  }

  // Whether a stage reads the step from memory.
  [[nodiscard]] bool is_source(Turn turn, int index, bool may_keep) const {
    const Step& step = steps_[index];
    if (facts_[index].is_given) return true;
    if (facts_[index].is_constant || row_of(step.operation).gives != 'n') return false;
    return varies_[index] != turn.varies ||
           (may_keep && facts_[index].first_turn < turn && facts_[index].cost >= kWorthKeeping);
  }

  // Its sources are steps, and not yet values.
  [[nodiscard]] Stage written(Turn turn, const Draft& draft, bool may_keep) const {
    std::set<int> inner;
    std::set<std::pair<bool, int>> read;
    for (std::vector<int> open = draft.steps; !open.empty();) {
      const int i = open.back();
      open.pop_back();
      if (i >= 0 && is_source(turn, i, may_keep)) {
        read.emplace(facts_[i].has_factor, i);
      } else if (i >= 0 && inner.insert(i).second) {
        std::ranges::copy(operands_of(steps_[i]), std::back_inserter(open));
      }
    }
    Stage stage{turn.varies, {}, {0, 0, 0}, {}, draft.results};
    Recording recording;
    std::vector<int> places(steps_.size());
    for (const auto& [has_factor, i] : read) {
      places[i] = recording.add({.operation = Operation::argument,
                                 .value = static_cast<double>(stage.arguments.count++)});
      if (!has_factor) stage.arguments.inputs = stage.arguments.arity = stage.arguments.count;
      stage.sources.push_back(i);
    }
    for (const int i : inner) places[i] = recording.add(with_operands(steps_[i], places));
    std::vector<int> results = draft.steps;
    for (int& result : results) result = places[result];
    stage.graph = recording.finish(results);
    return stage;
  }

  Stage settle(Turn turn, const Draft& draft) {
    Stage stage = written(turn, draft, /*may_keep=*/false);
    // A repair must see the steps that may have flushed a number.
    if (repairable(stage.graph, /*products_flush=*/false) != Repairable::non_finite) {
      stage = written(turn, draft, /*may_keep=*/true);
    }
    for (int& source : stage.sources) {
      const int step = source;
      if (facts_[step].value < 0)
        ask(facts_[step].first_turn, step, {Stage::Result::kept, number(step)});
      source = facts_[step].value;
    }
    if (stage.sources.empty()) {  // A loop needs a source, even for a constant.
      stage.sources = {one_};
      stage.arguments = {1, 1, 1};
    }
    for (size_t i = 0; i < std::min<size_t>(stage.sources.size(), 64); ++i)
      stage.by_row |= uint64_t{stages_.varies[stage.sources[i]] == 0} << i;
    return stage;
  }

  const Graph& graph_;
  const std::vector<Step>& steps_;
  std::vector<bool> is_computed_;
  std::vector<Extent> extents_;
  Stages& stages_;
  std::vector<Axes> varies_;
  std::vector<Facts> facts_;
  int one_;
  std::map<Turn, Draft> drafts_;
};

}  // namespace

int Stage::source_equal_to(int result) const {
  const Step& step = graph.steps()[graph.results()[result]];
  return step.operation == Operation::argument ? position_of(step) : -1;
}

bool Stage::only_passes_sources() const {
  for (int r = 0; r < std::ssize(results); ++r) {
    if (!results[r].is_reduced() || source_equal_to(r) < 0) return false;
  }
  return true;
}

uint64_t Stage::results_of_kind(Result::Kind kind) const {
  uint64_t bits = 0;
  for (size_t r = 0; r < std::min<size_t>(results.size(), 64); ++r)
    bits |= uint64_t{results[r].kind == kind} << r;
  return bits;
}

std::string Stage::digest() const {
  std::string roles = concat(arguments.arity, ' ', arguments.count, ' ', by_row, ' ', varies != 0);
  for (const Result& result : results) roles += concat(' ', static_cast<int>(result.kind));
  uint64_t hash = 0xcbf29ce484222325;  // FNV-1a, since the generator may have another std::hash.
  for (const unsigned char letter : to_text({roles, graph})) hash = (hash ^ letter) * 0x100000001b3;
  return concat(std::hex, hash);
}

Stages::Stages(const DerivedGraph& routine, const Graph& lowered, uint64_t invariant)
    : axes(staged_axes_of(lowered)),
      needs_whole_range(formula::needs_whole_range(lowered, routine.arguments, invariant)) {
  std::vector<bool> summed(routine.result_count());
  for (size_t r = 0; r < routine.gradients_in.size(); ++r) {
    const int argument = routine.gradients_in[r];
    summed[r] = argument < kMaxArguments && (invariant >> argument & 1) != 0;
  }
  const Graph graph = factored_graph(needs_whole_range ? unflushed_graph(lowered) : lowered,
                                     routine.arguments, invariant, summed, needs_whole_range);
  Cutter(graph, routine.arguments, invariant, *this).cut(summed);
  std::set<Axes> reduced;
  for (const Stage& stage : list) {
    for (const Stage::Result& result : stage.results) {
      if (result.is_reduced()) reduced.insert(result.axes);
    }
  }
  has_one_kind_of_row = reduced == std::set{axes};
}

}  // namespace myops::formula
