#include <c10/util/Exception.h>
#include <myops/pointwise/execution/domain.h>

#include <charconv>

namespace myops::pointwise {

std::vector<Constraint> Constraint::parse(std::string_view domain,
                                          const formula::Signature& signature) {
  std::vector<Constraint> constraints;
  while (!domain.empty()) {
    std::string_view clause = formula::take_until(domain, ',');
    const int position = signature.position_of(formula::take_until(clause, ' '));
    const std::string text(clause);
    const std::string_view relation = formula::take_until(clause, ' ');
    const bool unequal = relation == "!=";
    const bool less = unequal || relation == "<" || relation == "<=";
    const bool greater = unequal || relation == ">" || relation == ">=";
    double limit = 0;
    const auto parsed = std::from_chars(clause.begin(), clause.end(), limit);
    TORCH_CHECK_VALUE(position >= signature.inputs && (less || greater) && parsed.ec == std::errc{},
                      "myops: the domain of ", signature.name,
                      " must compare parameters with numbers, as in 'sigma > 0, shift != 0'");
    constraints.push_back(
        {position, limit, less, !unequal && relation.ends_with('='), greater, text});
  }
  return constraints;
}

}  // namespace myops::pointwise
