#include <c10/util/Exception.h>
#include <myops/pointwise/glue/signature.h>

#include <algorithm>
#include <charconv>

namespace myops::pointwise {
namespace {

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  return text.substr(0, text.find_last_not_of(' ') + 1);
}

// Removes and returns the text before the first of `separators`, or all of it.
std::string_view take_until(std::string_view& text, std::string_view separators) {
  const size_t end = std::min(text.find_first_of(separators), text.size());
  const std::string_view head = text.substr(0, end);
  text.remove_prefix(std::min(end + 1, text.size()));
  return trimmed(head);
}

}  // namespace

Signature::Signature(std::string_view text) {
  std::string_view rest = text;
  name = take_until(rest, "(");
  std::string_view parameters = take_until(rest, ")");
  std::string_view listed_inputs = take_until(parameters, ";");
  while (!listed_inputs.empty()) names.push_back({std::string(take_until(listed_inputs, ",")), ""});
  inputs = size();
  while (!parameters.empty()) {
    std::string_view value = take_until(parameters, ",");
    const std::string parameter(take_until(value, "="));
    const int same_as = position_of(trimmed(value));
    TORCH_CHECK_VALUE(same_as == -1 || same_as >= inputs, "myops: in '", text, "', ", parameter,
                      " may default to a number or to another parameter, not to an input");
    names.push_back({parameter, std::string(trimmed(value)), same_as});
  }
  TORCH_CHECK_VALUE(!name.empty() && inputs > 0,
                    "myops: a signature looks like 'gaussian(x; mean=0, sigma=1)', but got '", text,
                    "'");
}

int Signature::position_of(std::string_view name) const {
  const auto found = std::ranges::find(names, name, &Name::text);
  return found == names.end() ? -1 : static_cast<int>(found - names.begin());
}

std::vector<Constraint> Constraint::parse(std::string_view domain, const Signature& signature) {
  std::vector<Constraint> constraints;
  while (!domain.empty()) {
    std::string_view clause = take_until(domain, ",");
    const int position = signature.position_of(take_until(clause, " "));
    const std::string text(clause);
    const std::string_view relation = take_until(clause, " ");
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
