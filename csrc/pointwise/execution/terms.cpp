#include <myops/pointwise/execution/routine.h>

#include <algorithm>

namespace myops::pointwise {
namespace {

constexpr size_t kMostTerms = 128;

// Appends the derivative of a sum in the argument at `position`, times the argument `factor`.
void differentiate(const std::vector<Term>& sum, int arity, int position, std::optional<int> factor,
                   std::vector<Term>& derivative) {
  for (Term term : sum) {
    if (position < arity) {
      term.path.push_back(position);
    } else if (std::erase(term.factors, position) == 0) {
      continue;
    }
    if (factor) term.factors.push_back(*factor);
    derivative.push_back(std::move(term));
  }
}

}  // namespace

Terms derive_terms(const Terms& parent, formula::Arguments arguments,
                   const Derivation& derivation) {
  using Kind = Derivation::Kind;
  if (parent.empty()) return {};
  Terms terms(derivation.kind == Kind::backward ? derivation.arguments.size() : parent.size());
  size_t count = 0;
  for (size_t r = 0; r < terms.size(); ++r) {
    if (derivation.kind == Kind::backward) {
      int factor = arguments.count;
      for (const int given : derivation.results) {
        differentiate(parent[given], arguments.arity, derivation.arguments[r], factor++, terms[r]);
      }
    } else if (derivation.kind == Kind::forward) {
      int factor = arguments.count;
      for (const int seeded : derivation.arguments) {
        differentiate(parent[r], arguments.arity, seeded, factor++, terms[r]);
      }
    } else if (derivation.kind == Kind::partial) {
      differentiate(parent[r], arguments.arity, derivation.arguments[0], std::nullopt, terms[r]);
    } else {
      terms[r] = parent[r];
      for (Term& term : terms[r]) term.factors.push_back(arguments.count);
    }
    count += terms[r].size();
    if (count > kMostTerms) return {};
  }
  return terms;
}

std::optional<LoopMatch> match_loop(const Terms& terms, formula::Arguments arguments, int inputs) {
  const auto is_one_term = [&](const std::vector<Term>& sum) {
    return sum.size() == 1 && sum[0].factors == std::vector{arguments.arity};
  };
  if (terms.empty() || arguments.count != arguments.arity + 1 ||
      !std::ranges::all_of(terms, is_one_term)) {
    return std::nullopt;
  }
  if (std::ranges::all_of(terms, [](const auto& sum) { return sum[0].path.size() == 1; })) {
    std::vector<int> results;
    for (const auto& sum : terms) results.push_back(sum[0].path[0]);
    return LoopMatch{results.back() < inputs ? LoopKind::input_gradients : LoopKind::all_gradients,
                     results};
  }
  const std::vector<int>& path = terms[0][0].path;
  const auto order = static_cast<int>(path.size());
  if (terms.size() > 1 || order > 4 || std::ranges::count(path, 0) < order) return std::nullopt;
  const auto higher = static_cast<LoopKind>(static_cast<int>(LoopKind::order2) + order - 2);
  return LoopMatch{order == 0 ? LoopKind::order0 : higher, {0}};
}

}  // namespace myops::pointwise
