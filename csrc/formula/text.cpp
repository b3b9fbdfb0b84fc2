#include <myops/formula/axes.h>
#include <myops/formula/errors.h>
#include <myops/formula/gradient_rules.h>
#include <myops/formula/text.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <clocale>
#include <cmath>
#include <cstdlib>

#ifdef __APPLE__
#include <xlocale.h>
#endif

namespace myops::formula {
namespace {

constexpr std::string_view kFormat = "myops formula ";
constexpr std::string_view kVersion = "1";
constexpr std::string_view kAbsorbing = "absorbing ";
constexpr std::string_view kQuickDivide = "quick_divide";

#define MYOPS_NAME(name, ...) #name,
constexpr std::string_view kPrimitiveNames[] = {MYOPS_FOR_EACH_PRIMITIVE(MYOPS_NAME)};
#undef MYOPS_NAME

class Parser {
 public:
  explicit Parser(std::string_view text) : rest_(text) {}

  Description parse() {
    next_line();
    require(line_.starts_with(kFormat), "it must begin with 'myops formula 1'");
    require(line_.substr(kFormat.size()) == kVersion, "this version needs a newer myops");
    next_line();
    Description formula{std::string(line_), {}};
    arguments_ = Signature(formula.signature).size;
    next_line();
    const bool all_absorb = line_ == "zero_absorbs";
    if (all_absorb) next_line();
    for (auto word = take_until(line_, ' '); word != "results"; word = take_until(line_, ' ')) {
      require(places_.size() < kMaxStepsInText, "a formula may have at most 50,000 steps");
      const bool absorbs = word == trimmed(kAbsorbing);
      Step step = read_step(absorbs ? take_until(line_, ' ') : word);
      step.zero_absorbs = step.a >= 0 && (absorbs || all_absorb);
      places_.push_back(recording_.add(step));
      require(line_.empty(), "the step has too many operands");
      next_line();
    }
    std::vector<int> results{read_operand('n')};
    while (!line_.empty()) {
      require(results.size() < kMaxArguments, "a formula may have at most 64 results");
      results.push_back(read_operand('n'));
    }
    require(rest_.empty(), "the results must be the last line");
    formula.graph = recording_.finish(results);
    const std::vector<bool> in_rule = formula.graph.steps_in_rules();
    require(std::ranges::none_of(formula.graph.results(), [&](int i) { return in_rule[i]; }),
            "only a route's rule may read incoming and own_result");
    check_custom_gradients(formula.graph);
    return formula;
  }

 private:
  void require(bool holds, const char* reason) const {
    if (holds) return;
    refuse_value(concat("myops: cannot read line ", number_, " of a formula's text: ", reason));
  }

  void next_line() {
    ++number_;
    require(!rest_.empty(), "it ends before its results");
    line_ = take_until(rest_, '\n');
  }

  template <class T>
  T read_number() {
    const std::string_view word = take_until(line_, ' ');
    if constexpr (std::is_floating_point_v<T>) {
      const auto [number, length] = leading_number(word);
      require(length > 0 && length == word.size(), "expected a number");
      return number;
    } else {
      T number{};
      const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), number);
      require(error == std::errc{} && end == word.data() + word.size(), "expected a number");
      return number;
    }
  }

  int read_operand(char kind) {
    const auto index = read_number<size_t>();
    require(index < places_.size(), "a step may read only earlier steps");
    require(row_of(recording_[places_[index]].operation).gives == kind,
            "it mixes up numbers, conditions and routes");
    return places_[index];
  }

  Step read_step(std::string_view word) {
    const std::optional<Step> named = step_named(word == kQuickDivide ? "divide" : word);
    require(named.has_value(), "there is no such operation");
    Step step = named.value_or(Step{});
    step.is_quick = word == kQuickDivide;
    if (step.operation == Operation::constant) step.value = read_number<double>();
    if (std::isnan(step.value)) step.value = math::kNaN;
    if (has_number(step.operation) && step.operation != Operation::constant) {
      step.value = read_number<unsigned>();
    }
    require(step.operation != Operation::argument || step.value < arguments_,
            "the signature has no such argument");
    require(fault_in_number(step) == nullptr, fault_in_number(step));
    const std::string_view reads = row_of(step.operation).reads;
    int* const operands[] = {&step.a, &step.b, &step.c};
    for (size_t i = 0; i < reads.size(); ++i) {
      const bool ends_list = step.operation == Operation::route && i == 2 && line_.empty();
      if (!ends_list) *operands[i] = read_operand(reads[i]);
    }
    return step;
  }

  std::string_view rest_;
  std::string_view line_;
  int number_ = 0;
  int arguments_ = 0;
  Recording recording_;
  std::vector<int> places_;
};

}  // namespace

void refuse_signature(std::string_view text, const char* reason) {
  // The text may be a damaged file's, and Python decodes the message.
  std::string shown(text.substr(0, 200));
  std::ranges::replace_if(shown, [](char letter) { return letter < ' ' || letter > '~'; }, '?');
  refuse_value(concat("myops: ", reason, ", but got '", shown, "'"));
}

std::string_view name_of(const Step& step) {
  if (step.operation == Operation::primitive) return kPrimitiveNames[step.primitive];
  return row_of(step.operation).name;
}

std::optional<Step> step_named(std::string_view name) {
  const auto row = std::ranges::find(kPrimitiveNames, name) - std::begin(kPrimitiveNames);
  if (row < kPrimitiveCount) {
    return Step{.operation = Operation::primitive, .primitive = static_cast<int>(row)};
  }
  const auto* found = std::ranges::find(kOperations, name, &OperationRow::name);
  if (name.empty() || found == std::end(kOperations)) return {};
  return Step{static_cast<Operation>(found - std::begin(kOperations))};
}

bool absorbs_throughout(const Graph& graph) {
  return std::ranges::any_of(graph.steps(), &Step::zero_absorbs) &&
         std::ranges::all_of(graph.steps(),
                             [](auto& step) { return step.a < 0 || step.zero_absorbs; });
}

Description parse(std::string_view text) { return Parser(text).parse(); }

std::string to_text(double number) {
  char digits[32];
  return {digits, std::to_chars(std::begin(digits), std::end(digits), number).ptr};
}

std::pair<double, size_t> leading_number(std::string_view text) {
  static const auto plain = newlocale(LC_ALL_MASK, "C", nullptr);
  const std::string terminated(text);
  char* end = nullptr;
  errno = 0;
  const double number = strtod_l(terminated.c_str(), &end, plain);
  if (errno == ERANGE && std::isinf(number)) return {0, 0};
  return {number, end - terminated.c_str()};
}

std::string to_text(const Description& formula) {
  std::string text = concat(kFormat, kVersion, '\n', formula.signature, '\n');
  const bool all_absorb = absorbs_throughout(formula.graph);
  if (all_absorb) text += "zero_absorbs\n";
  for (const Step& step : formula.graph.steps()) {
    if (step.zero_absorbs && !all_absorb) text += kAbsorbing;
    text += step.is_quick ? kQuickDivide : name_of(step);
    if (has_number(step.operation)) text += ' ' + to_text(step.value);
    for (const int operand : operands_of(step)) {
      if (operand >= 0) text += ' ' + std::to_string(operand);
    }
    text += '\n';
  }
  text += "results";
  for (const int result : formula.graph.results()) text += ' ' + std::to_string(result);
  return text + '\n';
}

}  // namespace myops::formula
