#include <myops/formula/derivative.h>

#include <optional>

namespace myops::formula {
namespace {

// Nothing stands for zero, which must not multiply an infinity.
using Term = std::optional<Symbol>;

Term plus(Term a, Term b) { return a && b ? *a + *b : a ? a : b; }
Term times(Term a, Term b) { return a && b ? Term(*a * *b) : std::nullopt; }

}  // namespace

Graph laplacian_graph(const Graph& graph, Arguments arguments, std::span<const int> carried,
                      int directions, bool is_weighted) {
  const auto count = static_cast<int>(carried.size());
  std::vector<Graph> slopes;
  std::vector<Graph> curvatures;
  for (const int i : carried) {
    slopes.push_back(partial_graph(graph, i));
    for (const int j : carried) curvatures.push_back(partial_graph(slopes.back(), j));
  }

  ActiveRecording recording;
  const auto term_of = [&](const Graph& part) {
    const Symbol symbol = Symbol::at(recording.add(part)[part.results()[0]]);
    return recording.is_constant(symbol.step, 0) ? std::nullopt : Term(symbol);
  };
  const auto factor = [&](int i, int row) -> Term {
    return argument(arguments.count + i * (directions + 1) + row);
  };

  std::vector<Term> rows(directions + 2);
  rows[0] = term_of(graph);
  for (int i = 0; i < count; ++i) {
    const Term slope = term_of(slopes[i]);
    for (int row = 0; row <= directions; ++row)
      rows[1 + row] = plus(rows[1 + row], times(slope, factor(i, row)));
    for (int j = 0; j <= i; ++j) {
      Term products;
      for (int d = 0; d < directions; ++d) {
        const Term product = times(factor(i, d), factor(j, d));
        products = plus(products, is_weighted ? times(product, factor(count, d)) : product);
      }
      // With a custom gradient the two mixed derivatives may differ.
      Term curvature = term_of(curvatures[i * count + j]);
      if (j < i) curvature = plus(curvature, term_of(curvatures[j * count + i]));
      rows.back() = plus(rows.back(), times(curvature, products));
    }
  }
  std::vector<int> results;
  results.reserve(rows.size());
  for (const Term& row : rows) results.push_back(row.value_or(0).step);
  return recording.finish(results);
}

}  // namespace myops::formula
