// Writes a formula as the C++ header that would record the same graph.
#include <c10/util/Exception.h>
#include <myops/formula/text.h>

#include <algorithm>
#include <cmath>

namespace myops::formula {
namespace {

// Past this many steps, compiling loops takes minutes, and the header leaves them to the evaluator.
constexpr int kMostCompiledSteps = 400;

class HeaderWriter {
 public:
  explicit HeaderWriter(const Graph& graph)
      : graph_(graph), steps_(graph.steps()), in_rule_(graph.steps_in_rules()) {}

  [[nodiscard]] std::string statements() const {
    std::string text;
    for (size_t i = 0; i < steps_.size(); ++i) {
      if (!in_rule_[i]) text += statement(i, "    ");
    }
    return text;
  }

  // Parameters' names may be C++ keywords, so none is used.
  [[nodiscard]] std::string name(int index) const {
    const Step& step = steps_[index];
    if (step.operation == Operation::argument) return c10::str('a', position_of(step));
    if (step.operation == Operation::incoming) return "grad";
    if (step.operation == Operation::own_result) return "result";
    if (step.operation == Operation::type_index) return "type_index(a0)";
    if (step.operation != Operation::constant) return c10::str('v', index);
    if (std::isnan(step.value)) return "Number(myops::math::kNaN)";
    if (std::isinf(step.value)) {
      return c10::str("Number(", step.value < 0 ? "-" : "", "myops::math::kInfinity)");
    }
    const std::string digits = to_text(step.value);
    return c10::str("Number(", digits, digits.find_first_of(".e") == digits.npos ? ".0)" : ")");
  }

 private:
  [[nodiscard]] std::string statement(int index, const std::string& indent) const {
    const Step& step = steps_[index];
    if (step.a < 0 || step.operation == Operation::route) return "";
    return c10::str(indent, "const auto ", name(index), " = ", expression(step, indent), ";\n");
  }

  [[nodiscard]] std::string expression(const Step& step, const std::string& indent) const {
    const std::string a = name(step.a);
    const std::string b = step.b < 0 ? "" : name(step.b);
    switch (step.operation) {
      case Operation::add:
        return a + " + " + b;
      case Operation::subtract:
        return a + " - " + b;
      case Operation::multiply:
        return step.a == step.b ? "square(" + a + ")" : a + " * " + b;
      case Operation::divide:
        return a + " / " + b;
      case Operation::less:
        return a + " < " + b;
      case Operation::less_equal:
        return a + " <= " + b;
      case Operation::equal:
        return a + " == " + b;
      case Operation::logical_and:
        return a + " & " + b;
      case Operation::logical_or:
        return a + " | " + b;
      case Operation::logical_not:
        return "~" + a;
      case Operation::where:
        return c10::str("where(", name(step.c), ", ", a, ", ", b, ")");
      case Operation::stop_gradient:
        return "detach(" + a + ")";
      case Operation::custom_gradient:
        return "custom_gradient(" + a + routes(step.b, indent) + ")";
      default:
        return c10::str(name_of(step), "(", a, step.b < 0 ? "" : ", ", b, ")");
    }
  }

  // custom_gradient puts each route before the ones listed earlier.
  [[nodiscard]] std::string routes(int first, const std::string& indent) const {
    std::string text;
    for (int route = first; route >= 0; route = steps_[route].c) {
      const Step& step = steps_[route];
      std::string rule =
          c10::str(", gradient_to(", name(step.a),
                   ", [&]([[maybe_unused]] auto grad, [[maybe_unused]] auto result) {\n");
      for (const int i : steps_of_rule(graph_, in_rule_, step.b))
        rule += statement(i, indent + "  ");
      text.insert(0, c10::str(rule, indent, "  return ", name(step.b), ";\n", indent, "})"));
    }
    return text;
  }

  const Graph& graph_;
  const std::vector<Step>& steps_;
  std::vector<bool> in_rule_;
};

int orders_worth_compiling(const Graph& graph) {
  const auto operations =
      std::ranges::count_if(graph.steps(), [](auto& step) { return step.a >= 0; });
  return operations > kMostCompiledSteps || graph.has(Operation::type_index) ? -1 : 1;
}

}  // namespace

std::string to_header(const Description& formula, std::string_view struct_name) {
  TORCH_CHECK_VALUE(
      is_identifier(struct_name) && formula.graph.results().size() == 1,
      "myops: a header needs an identifier for its struct, and a formula of one result");
  const Signature signature(formula.signature);  // It admits nothing that could end a literal.
  std::string types;
  std::string arguments;
  for (int i = 0; i < signature.size; ++i) {  // nvcc 13.0 crashes on ten `auto` arguments.
    types += c10::str(i == 0 ? "" : ", ", "class A", i);
    arguments += c10::str(i == 0 ? "" : ", ", "[[maybe_unused]] A", i, " a", i);
  }
  const HeaderWriter writer(formula.graph);
  return c10::str(
      "#pragma once\n\n#include <myops/formula/formula.h>\n\nstruct ", struct_name,
      " {\n  static constexpr auto signature = \"", formula.signature,
      "\";\n  static constexpr bool zero_absorbs = ", formula.zero_absorbs ? "true" : "false",
      ";\n  static constexpr int fused_orders = ", orders_worth_compiling(formula.graph),
      ";\n\n  template <", types, ">\n  MYOPS_INLINE static auto apply(", arguments,
      ") {\n    using Number [[maybe_unused]] = decltype(detach(a0));\n", writer.statements(),
      "    return ", writer.name(formula.graph.results()[0]), ";\n  }\n};\n");
}

}  // namespace myops::formula
