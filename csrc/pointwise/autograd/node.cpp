#include <myops/pointwise/autograd/evaluate.h>
#include <myops/pointwise/autograd/node.h>
#include <myops/pointwise/execution/layout.h>
#include <myops/runtime/node_hooks.h>

#include <algorithm>
#include <cctype>

namespace myops::pointwise {
namespace {

using Kind = Derivation::Kind;

// Out of place, a formula with parameters keeps its input, from which the slope is more accurate.
bool keeps_result(const Pass& pass, bool in_place) {
  const Formula* slope = pass.formula->slope.get();
  if (slope == nullptr || !pass.routine->is_value() || (!in_place && pass.size() > 1)) return false;
  return pass.result_specs[0] == kAsValue &&
         std::none_of(pass.arguments.begin() + 1, pass.arguments.end(),
                      [](const Argument& parameter) { return parameter.tensor.defined(); }) &&
         std::ranges::all_of(slope->domain, [&](const Constraint& constraint) {
           return constraint.admits(pass.arguments[constraint.position].number);
         });
}

// The factor that a result equals, as both of a + alpha * b's gradients do when alpha is 1; or -1.
int factor_equal_to(const Pass& pass, int result) {
  const std::vector<formula::Step>& steps = pass.routine->graph.steps();
  const auto position_at = [&](int step) {
    return steps[step].operation == formula::Operation::argument ? position_of(steps[step]) : -1;
  };
  const auto is_one = [&](int position) {
    return position >= 0 && !pass.arguments[position].tensor.defined() &&
           pass.arguments[position].number == 1;
  };
  const int last = pass.routine->graph.results()[result];
  int position = position_at(last);
  if (steps[last].operation == formula::Operation::multiply) {
    const int a = position_at(steps[last].a);
    const int b = position_at(steps[last].b);
    position = is_one(a) ? b : is_one(b) ? a : -1;
  }
  return position >= pass.routine->arguments.arity ? position : -1;
}

// Differentiating a Slope through its result's node would multiply the nodes at each order. So the
// result takes the input's edge, and the graph has the chain rule, unless a hook would miss that.
void bypass_result_node(Pass& slope) {
  at::Tensor& result = slope.arguments[0].tensor;
  if (!needs_history(result) || !plain_target(slope) || Needs(slope).tangent) return;
  if (std::ranges::count(slope.routine->graph.steps_in_rules(), true) > 0) return;  // Cannot nest.
  auto* const node = dynamic_cast<PassBackward*>(result.grad_fn().get());  // Not that of a view.
  if (!node || has_hooks(*node)) return;
  result = result.tensor_data();
  torch::autograd::impl::set_gradient_edge(result, node->next_edge(0));
  slope.routine = &slope.routine->derive({Kind::chain});
}

torch::autograd::edge_list edges_of(const Pass& pass) {
  torch::autograd::edge_list edges(pass.size());
  pass.for_each_tensor([&](int position, const at::Tensor& tensor) {
    if (tensor.requires_grad()) edges[position] = torch::autograd::impl::gradient_edge(tensor);
  });
  return edges;
}

}  // namespace

variable_list PassRule::backward(const variable_list& incoming,
                                 const BackwardContext& context) const {
  pass.formula->check_is_current();
  std::vector<int> wanted = context.wanted;
  variable_list gradients(pass.size());
  Pass derived{pass.formula, pass.routine, pass.arguments, {}, pass.dtype};
  for (size_t i = 0; i < saved_positions.size(); ++i) {
    derived.arguments[saved_positions[i]].tensor = context.tensors[i];
  }
  Derivation derivation{Kind::backward, wanted};
  for (size_t r = 0; r < incoming.size(); ++r) {
    if (!incoming[r].defined()) continue;
    derivation.results.push_back(static_cast<int>(r));
    derived.arguments.push_back({incoming[r]});
  }
  if (pass.routine->is_value() && incoming.size() > 1) {
    // As in eager code, an argument that only unused results read has no gradient.
    uint64_t reached = 0;
    for (const int r : derivation.results) reached |= pass.formula->reached_from[r];
    std::erase_if(wanted, [&](int position) { return (reached >> position & 1) == 0; });
    derivation.arguments = wanted;
  }
  if (wanted.empty() || derivation.results.empty()) return gradients;
  if (reads_result) bypass_result_node(derived);
  derived.routine = &derived.routine->derive(reads_result ? Derivation{Kind::scale} : derivation);

  // Autograd's engine sums and converts the gradient of an argument that was not saved.
  derivation.arguments.clear();
  for (size_t r = 0; r < wanted.size(); ++r) {
    const int spec = pass.result_specs[wanted[r]];
    const int factor = spec < 0 && !reads_result ? factor_equal_to(derived, r) : -1;
    if (factor >= 0) {
      gradients[wanted[r]] = derived.arguments[factor].tensor;
    } else {
      derivation.arguments.push_back(wanted[r]);
      derived.result_specs.push_back(spec);
    }
  }
  if (derivation.arguments.empty()) return gradients;
  if (derivation.arguments.size() < wanted.size())
    derived.routine = &pass.routine->derive(derivation);
  Tensors computed = evaluate(derived);
  for (size_t r = 0; r < computed.size(); ++r) {
    gradients[derivation.arguments[r]] = std::move(computed[r]);
  }
  return gradients;
}

PassBackward::PassBackward(const Pass& pass, bool in_place)
    : BackwardNode(
          edges_of(pass),
          {{pass.formula, pass.routine, {}, Positions(pass.size(), kAsValue), pass.dtype}}) {
  Pass& kept = rule.pass;
  for (const Argument& argument : pass.arguments) kept.arguments.push_back({{}, argument.number});
  if (keeps_result(pass, in_place)) {
    kept.formula = pass.formula->slope;
    kept.routine = &kept.formula->value;
    rule.reads_result = true;
    rule.saved_positions = {0};
    return;
  }
  // The gradient of a value has the full shape, so an input or a fixed parameter that no derivative
  // reads need not be saved. A number stands in for it.
  const Routine* slopes = nullptr;
  if (pass.routine->is_value() && pass.routine->axes == 0 &&
      std::ranges::max(pass.result_specs) < 0) {
    Derivation derivation{Kind::backward};
    for (int i = 0; i < pass.size(); ++i) {
      if (next_edge(i).is_valid()) derivation.arguments.push_back(i);
    }
    for (int r = 0; r < pass.routine->result_count(); ++r) derivation.results.push_back(r);
    slopes = &pass.routine->derive(derivation);
  }
  at::Tensor original;
  pass.for_each_tensor([&](int position, const at::Tensor& tensor) {
    const bool may_be_summed = position >= pass.formula->signature.inputs && tensor.requires_grad();
    if (slopes != nullptr && !may_be_summed && !slopes->reads[position]) {
      const bool is_as_value = tensor.scalar_type() == pass.dtype &&
                               has_shape(tensor, broadcast_shape<c10::SymInt>(pass));
      kept.result_specs[position] = is_as_value ? kAsValue : kAsWideValue;
      return;
    }
    const bool overwritten = in_place && tensor.is_same(pass.arguments[0].tensor);
    if (overwritten && !original.defined()) original = tensor.clone();
    kept.result_specs[position] = position;
    rule.saved_positions.push_back(position);
    save(overwritten ? original : tensor);
  });
}

// "squared_relu" gives "SquaredReluBackward".
std::string PassRule::name() const {
  std::string name;
  bool starts_word = true;
  for (const unsigned char letter : pass.formula->signature.name) {
    if (letter != '_') name += static_cast<char>(starts_word ? std::toupper(letter) : letter);
    starts_word = letter == '_';
  }
  return name + "Backward";
}

void PassRule::collect(torch::dynamo::autograd::CompiledNodeArgs& args) const {
  args.collect(pass.formula->key);
  args.collect(pass.routine->lineage);
  args.collect(pass.dtype);
  args.collect(reads_result);
  for (int i = 0; i < pass.size(); ++i) {
    args.collect(pass.arguments[i].number);
    args.collect(static_cast<int64_t>(pass.result_specs[i]));
  }
}

}  // namespace myops::pointwise
