#include <myops/formula/errors.h>
#include <myops/formula/lower.h>
#include <myops/formula/source.h>

#include <algorithm>
#include <cmath>

namespace myops::formula {
namespace {

constexpr int kMostCompiledSteps = 400;  // Past this, compiling takes minutes.

// What differs between a header and a loop.
struct Dialect {
  bool reads_arguments;        // From `in`, each where it is first needed. A header has a0, a1...
  const char* quick_division;  // The function for it.
  bool marks_absorbing_steps;
  std::vector<bool> varies = {};  // For each step of a loop: whether it reads more than parameters.
};

std::string literal_of(double number) {
  if (std::isnan(number)) return "myops::math::kNaN";
  if (std::isinf(number)) return number < 0 ? "-myops::math::kInfinity" : "myops::math::kInfinity";
  const std::string digits = to_text(number);
  return digits.find_first_of(".e") == digits.npos ? digits + ".0" : digits;
}

class StatementWriter {
 public:
  StatementWriter(const Graph& graph, Dialect dialect)
      : graph_(graph),
        steps_(graph.steps()),
        in_rule_(graph.steps_in_rules()),
        dialect_(std::move(dialect)) {}

  [[nodiscard]] std::string statements() const {
    std::string text;
    for (int i = 0; i < std::ssize(steps_); ++i) {
      if (!in_rule_[i]) text += statement(i, "    ");
    }
    return text;
  }

  [[nodiscard]] std::string name(int index) const {
    const Step& step = steps_[index];
    if (step.operation == Operation::constant) return "Number(" + literal_of(step.value) + ")";
    // Parameters' names may be C++ keywords, so none is used.
    if (step.operation == Operation::argument) return concat('a', position_of(step));
    return step.a < 0 ? spelled(step) : concat('v', index);
  }

 private:
  [[nodiscard]] std::string statement(int index, const std::string& indent) const {
    const Step& step = steps_[index];
    if (step.operation == Operation::argument && dialect_.reads_arguments) {
      return concat(indent, "const Number ", name(index), " = in[", position_of(step), "];\n");
    }
    if (step.a < 0 || step.operation == Operation::route) return "";
    std::string value = expression(step, indent);
    if (step.zero_absorbs && dialect_.marks_absorbing_steps &&
        step.operation != Operation::custom_gradient) {
      value = "myops::formula::zero_absorbing([&] { return " + value + "; })";
    }
    return concat(indent, "const auto ", name(index), " = ", value, ";\n");
  }

  [[nodiscard]] std::string expression(const Step& step, const std::string& indent) const {
    const std::string a = name(step.a);
    if (step.operation == Operation::primitive) return concat(name_of(step), '(', a, ')');
    if (step.operation == Operation::custom_gradient) {
      return "custom_gradient(" + a + routes(step.b, indent) + ")";
    }
    if (step.is_quick) return concat(dialect_.quick_division, '(', a, ", ", name(step.b), ')');
    if (const auto& varies = dialect_.varies; step.operation == Operation::divide &&
                                              !varies.empty() && varies[step.a] &&
                                              !varies[step.b]) {
      return concat("over_parameter(", a, ", ", name(step.b), ')');
    }
    if (step.operation == Operation::multiply && is_minus_one(step.a)) return '-' + name(step.b);
    if (step.operation == Operation::multiply && is_minus_one(step.b)) return '-' + a;
    return spelled(step);
  }

  [[nodiscard]] std::string spelled(const Step& step) const {
    std::string text(row_of(step.operation).spelling);
    for (size_t at = text.find('$'); at != text.npos; at = text.find('$')) {
      const char which = text[at + 1];
      text.replace(at, 2,
                   which == 'n' ? to_text(step.value) : name(operands_of(step)[which - 'a']));
    }
    return text;
  }

  [[nodiscard]] bool is_minus_one(int index) const {
    return steps_[index].operation == Operation::constant && steps_[index].value == -1;
  }

  // custom_gradient puts each route before the ones listed earlier.
  [[nodiscard]] std::string routes(int first, const std::string& indent) const {
    std::string text;
    for (int route = first; route >= 0; route = steps_[route].c) {
      const Step& step = steps_[route];
      std::string rule =
          concat(", gradient_to(", name(step.a),
                 ", [&]([[maybe_unused]] auto grad, [[maybe_unused]] auto result) {\n");
      for (const int i : steps_of_rule(graph_, in_rule_, step.b))
        rule += statement(i, indent + "  ");
      text.insert(0, concat(rule, indent, "  return ", name(step.b), ";\n", indent, "})"));
    }
    return text;
  }

  const Graph& graph_;
  const std::vector<Step>& steps_;
  std::vector<bool> in_rule_;
  Dialect dialect_;
};

}  // namespace

bool is_worth_compiling(const Description& formula) {
  const Graph graph = lower(formula.graph, {ElementType::float32});
  return std::ranges::count_if(graph.steps(), [](auto& step) { return step.a >= 0; }) <=
             kMostCompiledSteps &&
         Signature(formula.signature).size <= kMostCompiledArguments;
}

std::string to_function(const Graph& graph, Arguments arguments, std::string_view name) {
  const bool is_derivative = arguments.count > arguments.arity;
  const auto varies = [&](const Step& step) {
    return step.operation == Operation::argument && !arguments.is_parameter(position_of(step));
  };
  const StatementWriter writer(
      graph, {true, is_derivative ? "times_reciprocal_corrected" : "times_reciprocal", false,
              downstream_of(graph, varies)});
  std::string text =
      concat("  template <class Number, class Sources>\n  MYOPS_INLINE static void ", name,
             "([[maybe_unused]] const Sources& in, Number* out) {\n", writer.statements());
  for (size_t r = 0; r < graph.results().size(); ++r) {
    text += concat("    out[", r, "] = ", writer.name(graph.results()[r]), ";\n");
  }
  return text + "  }\n";
}

std::string to_header(const Description& formula, std::string_view struct_name) {
  if (!is_identifier(struct_name))
    refuse_value("myops: a header needs an identifier for its struct");
  const Signature signature(formula.signature);  // It admits nothing that could end a literal.
  std::string arguments;
  for (int i = 0; i < signature.size; ++i) {
    arguments += concat(i == 0 ? "" : ", ", "[[maybe_unused]] myops::formula::Symbol a", i);
  }
  const bool all_absorb = absorbs_throughout(formula.graph);
  const StatementWriter writer(formula.graph, {false, "quick_divide", !all_absorb});
  std::string results;
  for (const int result : formula.graph.results())
    results += (results.empty() ? "" : ", ") + writer.name(result);
  if (formula.graph.results().size() > 1) results = "std::tuple(" + results + ')';
  return concat("#pragma once\n\n#include <myops/formula/formula.h>\n\nstruct ", struct_name,
                " {\n  static constexpr auto signature = \"", formula.signature,
                "\";\n  static constexpr bool zero_absorbs = ", all_absorb ? "true" : "false",
                ";\n  static constexpr int fused_orders = ", is_worth_compiling(formula) ? 1 : -1,
                ";\n\n  static auto apply(", arguments,
                ") {\n    using Number [[maybe_unused]] = myops::formula::Symbol;\n",
                writer.statements(), "    return ", results, ";\n  }\n};\n");
}

std::string to_literal(std::string_view text) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string literal = "\"";
  for (const unsigned char letter : text) {
    if (letter == '\n') {
      literal += "\\n";
    } else if (letter < ' ' || std::string_view("\"\\;[]").find(letter) != text.npos) {
      literal += concat("\\u00", kDigits[letter / 16], kDigits[letter % 16]);
    } else {
      literal += static_cast<char>(letter);
    }
  }
  return literal + '"';
}

}  // namespace myops::formula
