#include <myops/formula/lower.h>

#include <algorithm>

namespace myops::formula {
namespace {

bool is_among(uint64_t parameters, const Step& argument) {
  return position_of(argument) < kMaxArguments && (parameters >> position_of(argument) & 1) != 0;
}

// Decides the conditions that depend only on the type, and drops the branches that are not taken.
class Specializer {
 public:
  Specializer(const Graph& graph, Types types)
      : graph_(graph), types_(types), has_result_type_(downstream_of(graph, [&](const Step& step) {
          return step.operation == Operation::cast ||
                 (step.operation == Operation::argument && !is_among(types.other_parameters, step));
        })) {}

  Graph run() {
    return recording_.finish(replay(graph_, [&](const Step& step, int index) {
      is_promoted_.push_back(is_promoted(graph_.steps()[index]));
      return place_of(step, index);
    }));
  }

 private:
  [[nodiscard]] bool is_promoted(const Step& step) const {
    if (step.operation == Operation::argument) return is_among(types_.wide_parameters, step);
    if (step.operation == Operation::cast || row_of(step.operation).gives != 'n') return false;
    if (step.operation == Operation::custom_gradient) return is_promoted_[step.a];
    return (step.a >= 0 && is_promoted_[step.a]) || (step.b >= 0 && is_promoted_[step.b]);
  }

  int place_of(const Step& step, int index) {
    const Operation operation = step.operation;
    const auto [a, b, c] = operands_of(step);
    if (operation == Operation::type_index) return Symbol(static_cast<int>(types_.result)).step;
    if (operation == Operation::cast || operation == Operation::narrow) {
      const ZeroAbsorbs as_the_step_does(step.zero_absorbs);
      return is_promoted_[index] || !has_result_type_[index] ? a : rounded(Symbol::at(a)).step;
    }
    if (operation == Operation::widen) return a;
    if (operation == Operation::less && recording_[b].operation == Operation::constant &&
        graph_.steps()[graph_.steps()[index].a].operation == Operation::type_index) {
      return recording_[a].value < recording_[b].value ? always_ : never_;
    }
    if (operation == Operation::logical_not && is_decided(a)) return a == never_ ? always_ : never_;
    if (operation == Operation::logical_and || operation == Operation::logical_or) {
      const int neutral = operation == Operation::logical_and ? always_ : never_;
      if (is_decided(a)) return a == neutral ? b : a;
      if (is_decided(b)) return b == neutral ? a : b;
    }
    if (operation == Operation::where && is_decided(c)) return c == always_ ? a : b;
    return recording_.add(step);
  }

  [[nodiscard]] Symbol rounded(Symbol x) const {
    if (types_.result == ElementType::float16) return to_float16(x);
    if (types_.result == ElementType::bfloat16) return to_bfloat16(x);
    return types_.result == ElementType::float32 && types_.in_float64 ? to_float32(x) : x;
  }

  [[nodiscard]] bool is_decided(int step) const { return step == always_ || step == never_; }

  const Graph& graph_;
  Types types_;
  std::vector<bool> has_result_type_;
  ActiveRecording recording_;
  int always_ = (Symbol(0) == 0).step;
  int never_ = (Symbol(0) < 0).step;
  std::vector<bool> is_promoted_;
};

}  // namespace

bool depends_on_types(const Graph& graph) {
  return graph.has(Operation::type_index) || graph.has(Operation::cast) ||
         graph.has(Operation::narrow) || graph.has(Operation::widen);
}

Graph specialize(const Graph& graph, Types types) {
  return depends_on_types(graph) ? Specializer(graph, types).run() : graph;
}

Graph lower(const Graph& graph, Types types) {
  Recording recording;
  return recording.finish(replay(specialize(graph, types), [&](const Step& step, int) {
    const bool steers =
        step.operation == Operation::stop_gradient || step.operation == Operation::custom_gradient;
    return steers ? step.a : recording.add(step);
  }));
}

std::vector<int> find_results(const Graph& part, const Graph& whole) {
  Recording both;
  const auto add = [&](const Step& step, int) { return both.add(step); };
  std::vector<int> offered = replay(whole, add);
  std::vector<int> found;
  for (const int result : replay(part, add)) {
    const auto same = std::ranges::find(offered, result);
    if (same == offered.end()) return {};
    found.push_back(static_cast<int>(same - offered.begin()));
    *same = -1;
  }
  return found;
}

}  // namespace myops::formula
