#include <myops/formula/derivative.h>
#include <myops/formula/taylor.h>

#include <algorithm>
#include <map>
#include <utility>

namespace myops::formula {
namespace {

using Columns = std::vector<int>;
using Partial = std::vector<int>;  // The carried arguments that it is taken in.
using RowFactors = std::vector<std::pair<int, Columns>>;  // Rows of carried arguments, in order.
using Polynomial = std::map<RowFactors, double>;

// Faà di Bruno's formula. With a custom gradient, the order of a partial's arguments matters.
std::map<Partial, Polynomial> chain_rule(const Columns& columns, int carried, bool is_symmetric) {
  std::map<Partial, Polynomial> sum{{{}, {{{}, 1}}}};
  for (const int column : columns) {
    std::map<Partial, Polynomial> next;
    const auto add = [&](Partial partial, RowFactors factors, double count) {
      if (is_symmetric) std::ranges::sort(partial);
      std::ranges::sort(factors);
      next[partial][factors] += count;
    };
    for (const auto& [partial, polynomial] : sum) {
      for (const auto& [factors, count] : polynomial) {
        for (int i = 0; i < carried; ++i) {
          Partial higher = partial;
          RowFactors more = factors;
          higher.push_back(i);
          more.emplace_back(i, Columns{column});
          add(higher, more, count);
        }
        for (size_t f = 0; f < factors.size(); ++f) {
          RowFactors raised = factors;
          raised[f].second.push_back(column);
          add(partial, raised, count);
        }
      }
    }
    sum = std::move(next);
  }
  return sum;
}

std::map<Columns, int> plain_rows(const TaylorRows& wanted) {
  std::map<Columns, int> places;
  for (int row = 0; row < std::ssize(wanted.rows); ++row) {
    const auto& terms = wanted.rows[row];
    if (terms.size() == 1 && terms[0].weight == 0) places.emplace(terms[0].columns, row);
  }
  return places;
}

// Nothing stands for zero.
using Sum = std::optional<Symbol>;

void add_to(Sum& sum, Symbol term) { sum = sum ? *sum + term : term; }

class TaylorWriter {
 public:
  TaylorWriter(const Graph& graph, Arguments arguments, std::span<const int> carried,
               const TaylorRows& wanted)
      : arguments_(arguments), carried_(carried), wanted_(wanted), places_(plain_rows(wanted)) {
    const bool is_symmetric =
        std::ranges::count(graph.steps(), Operation::custom_gradient, &Step::operation) == 0;
    partials_.emplace(Partial{}, graph);
    for (const auto& terms : wanted.rows) {
      for (const auto& [weight, columns] : terms) {
        const auto& rule = rules_[columns] =
            chain_rule(columns, static_cast<int>(carried.size()), is_symmetric);
        for (const auto& [partial, polynomial] : rule) derive(partial);
      }
    }
  }

  Graph write() {
    ActiveRecording recording;
    const Graph& graph = partials_.at({});
    std::vector<int> results{recording.add(graph)[graph.results()[0]]};
    std::map<Partial, Sum> slopes;
    for (const auto& [partial, derived] : partials_) {
      const int step = recording.add(derived)[derived.results()[0]];
      if (!recording.is_constant(step, 0)) slopes[partial] = Symbol::at(step);
    }
    for (int row = 0; row < std::ssize(wanted_.rows); ++row) {
      Sum total;
      for (const auto& [partial, factor] : factors_of_partials(row)) {
        const ZeroAbsorbs absorbs(true);  // An infinite slope leaves the other columns alone.
        if (const Sum& slope = slopes[partial]; slope && factor) add_to(total, *slope * *factor);
      }
      results.push_back(total.value_or(0).step);
    }
    return recording.finish(results);
  }

 private:
  const Graph& derive(const Partial& partial) {
    if (const auto found = partials_.find(partial); found != partials_.end()) return found->second;
    const Graph& lower = derive({partial.begin(), partial.end() - 1});
    return partials_.emplace(partial, partial_graph(lower, carried_[partial.back()])).first->second;
  }

  [[nodiscard]] Symbol factor(int carried, int row) const {
    return argument(arguments_.count + carried * static_cast<int>(wanted_.rows.size()) + row);
  }

  // The highest derivatives enter linearly, so their sum is all that a row needs of them.
  [[nodiscard]] std::map<Partial, Sum> factors_of_partials(int row) const {
    const auto count = static_cast<int>(carried_.size());
    std::map<Partial, Sum> sums;
    for (int i = 0; i < count; ++i) sums[{i}] = factor(i, row);
    for (const auto& [weight, columns] : wanted_.rows[row]) {
      for (const auto& [partial, polynomial] : rules_.at(columns)) {
        if (partial.size() == 1) continue;
        for (const auto& [factors, times] : polynomial) {
          Symbol product = 1;
          for (const auto& [i, own] : factors) product = product * factor(i, places_.at(own));
          product = product * times;
          add_to(sums[partial], weight == 0 ? product : product * factor(count, weight - 1));
        }
      }
    }
    return sums;
  }

  Arguments arguments_;
  std::span<const int> carried_;
  const TaylorRows& wanted_;
  std::map<Columns, int> places_;
  std::map<Columns, std::map<Partial, Polynomial>> rules_;
  std::map<Partial, Graph> partials_;
};

}  // namespace

std::optional<TaylorRows> TaylorRows::read(std::span<const int> numbers) {
  const auto most = static_cast<int>(numbers.size());
  bool fits = true;
  const auto take = [&](int least, int greatest) {
    fits = fits && !numbers.empty() && numbers[0] >= least && numbers[0] <= greatest;
    return fits ? std::exchange(numbers, numbers.subspan(1))[0] : 0;
  };
  TaylorRows made;
  while (fits && !numbers.empty()) {
    for (Term& term : made.rows.emplace_back(take(0, most))) {
      made.weights = std::max(made.weights, term.weight = take(0, most));
      term.columns.resize(take(1, kMaxOrder));
      for (int& column : term.columns) column = take(0, kMaxSteps);
      fits = fits && std::ranges::is_sorted(term.columns);
    }
  }
  const std::map<Columns, int> places = plain_rows(made);
  for (const auto& terms : made.rows) {
    for (const auto& [weight, columns] : terms) {
      for (int i = 0; columns.size() > 1 && i < std::ssize(columns); ++i) {
        Columns lower = columns;
        lower.erase(lower.begin() + i);
        fits = fits && places.contains(lower);
      }
    }
  }
  return fits ? std::optional(made) : std::nullopt;
}

std::vector<int> TaylorRows::of_laplacian(int directions, bool is_weighted) {
  std::vector<int> numbers;
  for (int d = 0; d < directions; ++d) numbers.insert(numbers.end(), {1, 0, 1, d});
  numbers.push_back(directions);
  for (int d = 0; d < directions; ++d)
    numbers.insert(numbers.end(), {is_weighted ? d + 1 : 0, 2, d, d});
  return numbers;
}

Graph taylor_graph(const Graph& graph, Arguments arguments, std::span<const int> carried,
                   const TaylorRows& wanted) {
  return TaylorWriter(graph, arguments, carried, wanted).write();
}

}  // namespace myops::formula
