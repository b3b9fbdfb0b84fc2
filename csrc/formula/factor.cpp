#include <myops/formula/reductions.h>
#include <myops/formula/stages.h>

#include <algorithm>
#include <map>

namespace myops::formula {
namespace {

constexpr int kDeepestFactoring = 100;  // Keeps the recursion within the stack.
constexpr size_t kMostScales = 8;       // Each square doubles their number.

class Factoring {
 public:
  Factoring(const Graph& graph, Arguments arguments, uint64_t invariant, bool as_written)
      : graph_(graph),
        arguments_(arguments),
        invariant_(invariant),
        all_(staged_axes_of(graph)),
        as_written_(as_written) {}

  Graph run(const std::vector<bool>& summed) {
    std::vector<int> results = replay(graph_, [&](const Step& step, int) {
      if (!is_reduction(step.operation)) return recording_.add(step);
      if (std::ranges::count(sets_, axes_of(step)) == 0) sets_.push_back(axes_of(step));
      return reduced(step, step.a, 0).step;
    });
    for (size_t r = 0; r < results.size(); ++r) {
      if (summed[r]) results[r] = total_of(results[r]).step;
    }
    return recording_.finish(results);
  }

 private:
  // A product with, or a quotient by, a step that is constant along the axes in question.
  struct Scale {
    Operation operation;
    int step;
  };

  struct Product {
    std::vector<Scale> scales;
    Symbol varying;
  };

  // One at a time. Their own product, such as a norm's inverse cube, may be out of range.
  static Symbol scaled(Symbol x, const std::vector<Scale>& scales) {
    for (const auto [operation, step] : scales) x = Step{operation, x.step, step};
    return x;
  }

  // Means are what the other results mostly need already.
  Symbol total_of(int step) {
    if (sets_.empty()) sets_.push_back(all_);
    for (const Axes axes : sets_) {
      step =
          reduced({.operation = Operation::mean, .value = static_cast<double>(axes)}, step, 0).step;
    }
    Symbol whole = 0;
    for (Axes rest = all_; rest != 0; rest &= rest - 1) whole = whole + index_along(rest & -rest);
    return Symbol::at(step) * length_along(all_, whole);
  }

  // What that kind of reduction makes of an operand.
  Symbol reduced(Step reduction, int operand, int depth) {
    const auto key = std::tuple(reduction.operation, reduction.value, reduction.b, operand);
    if (const auto found = reduced_.find(key); found != reduced_.end()) return found->second;
    reduction.a = operand;
    reduction.zero_absorbs = false;
    return reduced_[key] = factored(reduction, depth + 1);
  }

  Symbol factored(const Step& reduction, int depth) {
    const Axes axes = axes_of(reduction);
    if (is_constant_along(axes, reduction.a)) {
      const Symbol term = Symbol::at(reduction.a);
      return reduction.b < 0 ? term : term * length_along(axes, Symbol::at(reduction.b));
    }
    // The formula's own sums stay as written, since their order may be what makes them accurate.
    if (as_written_ || !has_factor_[reduction.a] || reduction.operation == Operation::amax ||
        depth > kDeepestFactoring) {
      return reduction;
    }
    const Step step = recording_[reduction.a];
    const auto of = [&](int operand) { return reduced(reduction, operand, depth); };
    if (step.operation == Operation::sum || step.operation == Operation::mean) {
      return reduced(step, of(step.a).step, depth);  // Sums commute.
    }
    const ZeroAbsorbs as_the_step_does(step.zero_absorbs);
    if (step.operation == Operation::add || step.operation == Operation::subtract ||
        (step.operation == Operation::where && is_constant_along(axes, step.c))) {
      return Step{step.operation, of(step.a).step, of(step.b).step, step.c};
    }
    const auto [scales, varying] = split(axes, reduction.a, depth);
    return varying.step == reduction.a ? reduction : scaled(of(varying.step), scales);
  }

  Product split(Axes axes, int index, int depth) {
    if (is_constant_along(axes, index)) return {{{Operation::multiply, index}}, 1};
    if (const auto found = split_.find({axes, index}); found != split_.end()) return found->second;
    const Step step = recording_[index];
    const ZeroAbsorbs as_the_step_does(step.zero_absorbs);
    Product product{{}, Symbol::at(index)};
    if (depth > kDeepestFactoring) return product;
    if (step.operation == Operation::multiply) {
      product = split(axes, step.a, depth + 1);
      const Product other = split(axes, step.b, depth + 1);
      product.scales.insert(product.scales.end(), other.scales.begin(), other.scales.end());
      product.varying = product.varying * other.varying;
    } else if (step.operation == Operation::add && step.a == step.b) {
      product = split(axes, step.a, depth + 1);
      product.scales.push_back({Operation::multiply, Symbol(2).step});
    } else if (step.operation == Operation::divide && is_constant_along(axes, step.b)) {
      product = split(axes, step.a, depth + 1);
      product.scales.push_back({Operation::divide, step.b});
    }
    if (product.scales.size() > kMostScales)
      product.scales = {{Operation::multiply, scaled(1, product.scales).step}};
    return split_[{axes, index}] = product;
  }

  bool is_constant_along(Axes axes, int index) {
    for (int i = static_cast<int>(varies_.size()); i < recording_.size(); ++i) {
      const Step& step = recording_[i];
      varies_.push_back(variation_of(step, varies_, all_, invariant_));
      const auto has_factor = [&](int operand) { return operand >= 0 && has_factor_[operand]; };
      has_factor_.push_back(step.operation == Operation::argument
                                ? position_of(step) >= arguments_.arity
                                : std::ranges::any_of(value_operands_of(step), has_factor));
    }
    return (varies_[index] & axes) == 0;
  }

  const Graph& graph_;
  Arguments arguments_;
  uint64_t invariant_;
  Axes all_;
  bool as_written_;
  ActiveRecording recording_;
  std::vector<Axes> sets_;  // Those that are reduced over.
  std::vector<Axes> varies_;
  std::vector<bool> has_factor_;
  std::map<std::tuple<Operation, double, int, int>, Symbol> reduced_;
  std::map<std::pair<Axes, int>, Product> split_;
};

}  // namespace

Graph factored_graph(const Graph& graph, Arguments arguments, uint64_t invariant,
                     const std::vector<bool>& summed, bool as_written) {
  return Factoring(graph, arguments, invariant, as_written).run(summed);
}

}  // namespace myops::formula
