#include <c10/util/Exception.h>
#include <c10/util/hash.h>
#include <myops/formula/primitives.h>
#include <myops/formula/text.h>

#include <algorithm>
#include <charconv>
#include <cmath>

namespace myops::formula {
namespace {

constexpr std::string_view kFormat = "myops formula ";
constexpr std::string_view kVersion = "1";

// Kinds of step are letters: 'n' for a number, 'c' for a condition and 'r' for a route.
struct Spelling {
  std::string_view name;
  std::string_view reads;
  char gives;
};

// In the order of Operation.
constexpr Spelling kSpellings[] = {
    {"argument", "", 'n'},
    {"constant", "", 'n'},
    {"", "n", 'n'},
    {"add", "nn", 'n'},
    {"subtract", "nn", 'n'},
    {"multiply", "nn", 'n'},
    {"divide", "nn", 'n'},
    {"pow", "nn", 'n'},
    {"less", "nn", 'c'},
    {"less_equal", "nn", 'c'},
    {"equal", "nn", 'c'},
    {"and", "cc", 'c'},
    {"or", "cc", 'c'},
    {"not", "c", 'c'},
    {"where", "nnc", 'n'},
    {"fmod", "nn", 'n'},
    {"maximum", "nn", 'n'},
    {"minimum", "nn", 'n'},
    {"stop_gradient", "n", 'n'},
    {"custom_gradient", "nr", 'n'},
    {"route", "nnr", 'r'},
    {"incoming", "", 'n'},
    {"own_result", "", 'n'},
    {"type_index", "", 'n'},
};
static_assert(std::size(kSpellings) == static_cast<size_t>(Operation::type_index) + 1);

#define MYOPS_NAME(Type, ...) Type::kName,
constexpr std::string_view kPrimitiveNames[] = {MYOPS_FOR_EACH_PRIMITIVE(MYOPS_NAME)};
#undef MYOPS_NAME

const Spelling& spelling_of(Operation operation) { return kSpellings[static_cast<int>(operation)]; }

class Parser {
 public:
  explicit Parser(std::string_view text) : rest_(text) {}

  Description parse() {
    next_line();
    require(line_.starts_with(kFormat), "it must begin with 'myops formula 1'");
    require(line_.substr(kFormat.size()) == kVersion, "this version needs a newer myops");
    next_line();
    Description formula{std::string(line_), false, {}};
    arguments_ = Signature(formula.signature).size;
    next_line();
    if (line_ == "zero_absorbs") {
      formula.zero_absorbs = true;
      next_line();
    }
    for (auto word = take_until(line_, ' '); word != "results"; word = take_until(line_, ' ')) {
      require(places_.size() < kMaxStepsInText, "a formula may have at most 50,000 steps");
      places_.push_back(recording_.add(read_step(word)));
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
    return formula;
  }

 private:
  void require(bool holds, const char* reason) const {
    TORCH_CHECK_VALUE(holds, "myops: cannot read line ", number_, " of a formula's text: ", reason);
  }

  void next_line() {
    ++number_;
    require(!rest_.empty(), "it ends before its results");
    line_ = take_until(rest_, '\n');
  }

  template <class T>
  T read_number() {
    const std::string_view word = take_until(line_, ' ');
    T number{};
    const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), number);
    require(error == std::errc{} && end == word.data() + word.size(), "expected a number");
    return number;
  }

  int read_operand(char kind) {
    const auto index = read_number<size_t>();
    require(index < places_.size(), "a step may read only earlier steps");
    require(spelling_of(recording_[places_[index]].operation).gives == kind,
            "it mixes up numbers, conditions and routes");
    return places_[index];
  }

  Step read_step(std::string_view word) {
    Step step{Operation::primitive};
    const auto row = std::ranges::find(kPrimitiveNames, word) - std::begin(kPrimitiveNames);
    if (row < kPrimitiveCount) {
      step.primitive = static_cast<int>(row);
    } else {
      const auto* found = std::ranges::find(kSpellings, word, &Spelling::name);
      require(!word.empty() && found != std::end(kSpellings), "there is no such operation");
      step.operation = static_cast<Operation>(found - std::begin(kSpellings));
    }
    if (step.operation == Operation::constant) step.value = read_number<double>();
    if (std::isnan(step.value)) step.value = math::kNaN;
    if (step.operation == Operation::argument) {
      step.value = read_number<unsigned>();
      require(step.value < arguments_, "the signature has no such argument");
    }
    const std::string_view reads = spelling_of(step.operation).reads;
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
  TORCH_CHECK_VALUE(false, "myops: ", reason, ", but got '", shown, "'");
}

std::string_view name_of(const Step& step) {
  if (step.operation == Operation::primitive) return kPrimitiveNames[step.primitive];
  return spelling_of(step.operation).name;
}

Description parse(std::string_view text) { return Parser(text).parse(); }

std::string version_of(const Description& formula) {
  return c10::sha1(to_text(formula)).str().substr(0, 16);
}

std::string to_text(double number) {
  char digits[32];
  return {digits, std::to_chars(std::begin(digits), std::end(digits), number).ptr};
}

std::string to_text(const Description& formula) {
  std::string text = c10::str(kFormat, kVersion, '\n', formula.signature, '\n');
  if (formula.zero_absorbs) text += "zero_absorbs\n";
  for (const Step& step : formula.graph.steps()) {
    text += name_of(step);
    if (step.operation == Operation::argument || step.operation == Operation::constant) {
      text += ' ' + to_text(step.value);
    }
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
