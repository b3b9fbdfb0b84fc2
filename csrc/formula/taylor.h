// A formula's rows: its value, and some of its partial derivatives in the columns of the points.
#pragma once

#include <myops/formula/graph.h>

#include <optional>

namespace myops::formula {

// The rows after the value. Each is a sum of terms.
struct MYOPS_API TaylorRows {
  static constexpr int kMaxOrder = 8;

  struct Term {
    int weight;                // The number of its weight, from 1; or 0 if it has none.
    std::vector<int> columns;  // In order. A column is repeated for a higher derivative.
  };

  // For each row the count of its terms, and for each term its weight, its order and its columns.
  // Null unless every lower derivative of each term is a row of its own.
  static std::optional<TaylorRows> read(std::span<const int> numbers);

  // The gradient, and the sum of the second derivatives.
  static std::vector<int> of_laplacian(int directions, bool is_weighted);

  std::vector<std::vector<Term>> rows;
  int weights = 0;
};

// For each argument in `carried` it takes that one's rows as factors, and then the weights.
MYOPS_API Graph taylor_graph(const Graph& graph, Arguments arguments, std::span<const int> carried,
                             const TaylorRows& wanted);

}  // namespace myops::formula
