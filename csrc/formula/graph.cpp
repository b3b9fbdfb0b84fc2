#include <myops/formula/functions.h>
#include <myops/formula/graph.h>

#include <algorithm>
#include <bit>
#include <map>

#include <stdexcept>
#include <string_view>
#include <tuple>
#include <utility>
#include <variant>

namespace myops::formula {
namespace {

// Shares equal steps, which keeps a derivative's size polynomial in its order.
class Recording {
 public:
  Recording() : outer_(std::exchange(current, this)) {}
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  ~Recording() { current = outer_; }

  int add(Step step) {
    const bool commutes = step.operation == Operation::add || step.operation == Operation::multiply;
    if (commutes && step.b < step.a) std::swap(step.a, step.b);
    if (step.operation == Operation::multiply && is_one(step.a)) return step.b;
    if (step.operation == Operation::multiply && is_one(step.b)) return step.a;
    const Key key{step.operation, step.a, step.b, step.c, std::bit_cast<uint64_t>(step.value),
                  step.primitive};
    const auto [place, fresh] = places_.try_emplace(key, static_cast<int>(steps_.size()));
    if (fresh) steps_.push_back(step);
    return place->second;
  }

  // The steps that `result` depends on, renumbered.
  [[nodiscard]] std::vector<Step> leading_to(int result) const {
    std::vector<bool> needed(result + 1);
    needed[result] = true;
    for (int i = result; i >= 0; --i) {
      for (const int operand : {steps_[i].a, steps_[i].b, steps_[i].c}) {
        if (needed[i] && operand >= 0) needed[operand] = true;
      }
    }
    std::vector<Step> kept;
    std::vector<int> renumbered(result + 1);
    for (int i = 0; i <= result; ++i) {
      if (!needed[i]) continue;
      renumbered[i] = static_cast<int>(kept.size());
      Step& step = kept.emplace_back(steps_[i]);
      for (int* operand : {&step.a, &step.b, &step.c}) {
        if (*operand >= 0) *operand = renumbered[*operand];
      }
    }
    return kept;
  }

  static inline thread_local Recording* current = nullptr;

 private:
  using Key = std::tuple<Operation, int, int, int, uint64_t, std::string_view>;

  [[nodiscard]] bool is_one(int step) const {
    return steps_[step].operation == Operation::constant && steps_[step].value == 1;
  }

  Recording* outer_;
  std::vector<Step> steps_;
  std::map<Key, int> places_;
};

// What a step becomes when its graph is run again on dual numbers.
using Replayed = std::variant<Symbol, Dual<1, Symbol, Symbol>,
                              Dual<1, Symbol, tangent::Gated<Symbol::Condition, Symbol>>>;

Symbol value_of(const Replayed& x) {
  return std::visit([](auto number) { return detach(number); }, x);
}

template <class... Primitives>
Replayed apply_primitive(std::string_view name, Number auto x,
                         PrimitiveList<Primitives...> /*known*/) {
  Replayed result;
  (void)((name == Primitives::kName && (result = x.template apply<Primitives>(), true)) || ...);
  return result;
}

Replayed replay(Step step, const std::vector<Replayed>& earlier) {
  const auto on_both = [&](auto function) {
    return std::visit([&](auto a, auto b) { return Replayed(function(a, b)); }, earlier[step.a],
                      earlier[step.b]);
  };
  switch (step.operation) {
    case Operation::primitive:
      return std::visit([&](auto x) { return apply_primitive(step.primitive, x, AllPrimitives{}); },
                        earlier[step.a]);
    case Operation::add:
      return on_both([](auto a, auto b) { return a + b; });
    case Operation::subtract:
      return on_both([](auto a, auto b) { return a - b; });
    case Operation::multiply:
      return on_both([](auto a, auto b) { return a * b; });
    case Operation::divide:
      return on_both([](auto a, auto b) { return a / b; });
    case Operation::power:
      return on_both([](auto a, auto b) { return pow(a, b); });
    case Operation::where: {
      const Symbol::Condition condition{value_of(earlier[step.c]).step};
      return on_both([&](auto a, auto b) { return where(condition, a, b); });
    }
    default:  // Leaves and conditions have no derivative.
      for (int* operand : {&step.a, &step.b}) {
        if (*operand >= 0) *operand = value_of(earlier[*operand]).step;
      }
      return Symbol(step);
  }
}

bool is_argument(const Step& step, int position) {
  return step.operation == Operation::argument && step.value == position;
}

}  // namespace

int record(const Step& step) {
  if (Recording::current == nullptr) throw std::logic_error("myops: no graph is being recorded");
  return Recording::current->add(step);
}

Graph Graph::of(const std::function<Symbol()>& formula) {
  Recording recording;  // NOLINT(misc-const-correctness): record() writes to it.
  Graph graph;
  graph.steps_ = recording.leading_to(formula().step);
  return graph;
}

Graph Graph::derivative(int argument) const {
  return of([&] {
    std::vector<Replayed> replayed;
    replayed.reserve(steps_.size());
    for (const Step& step : steps_) {
      replayed.push_back(is_argument(step, argument) ? dual<1>(Symbol(step), Symbol(1))
                                                     : replay(step, replayed));
    }
    return std::visit([](auto y) { return Symbol(tangent::settle(tangent_at<1>(y))); },
                      replayed.back());
  });
}

bool Graph::reads(int argument) const {
  return std::ranges::any_of(steps_, [&](const Step& step) { return is_argument(step, argument); });
}

}  // namespace myops::formula
