#include <myops/pointwise/glue/node.h>

#include <algorithm>
#include <cctype>

namespace myops::pointwise {
namespace {

using torch::autograd::variable_list;

bool is_value(const Term& term) { return !term.factor.defined(); }

// Out of place, a formula with parameters keeps its input, from which the slope is more accurate.
bool keeps_result(const Term& term, bool in_place) {
  const Formula* slope = term.formula->slope.get();
  if (slope == nullptr || !is_value(term) || (!in_place && term.size() > 1)) return false;
  return std::none_of(term.arguments.begin() + 1, term.arguments.end(),
                      [](const Argument& parameter) { return parameter.tensor.defined(); }) &&
         std::ranges::all_of(slope->domain, [&](const Constraint& constraint) {
           return constraint.admits(term.arguments[constraint.position].number);
         });
}

// Whether the derivative is the number 1, as in a + alpha * b with an alpha of 1.
bool is_one(const Term& term) {
  const formula::Step& result = term.formula->graph(term.orders).steps().back();
  if (result.operation == formula::Operation::constant) return result.value == 1;
  if (result.operation != formula::Operation::argument) return false;
  const Argument& argument = term.arguments[static_cast<size_t>(result.value)];
  return !argument.tensor.defined() && argument.number == 1;
}

variable_list backward(Term term, const at::Tensor& gradient, c10::IntArrayRef wanted) {
  variable_list results(term.size() + 1);
  if (!gradient.defined() || wanted.empty()) return results;
  if (term.formula->is_slope && is_value(term)) {
    term.factor = gradient;
    results[0] = derivative(term);
    return results;
  }
  at::DimVector fused;
  for (const int64_t position : wanted) {
    if (is_value(term) && term.arguments[position].tensor.defined()) {
      fused.push_back(position);
      continue;
    }
    // Autograd's engine sums this down to the argument's shape.
    const Term pulled = pullback(term, static_cast<int>(position), gradient);
    results[position] = is_value(term) && is_one(pulled) ? gradient : derivative(pulled);
  }
  if (fused.empty()) return results;
  term.factor = gradient;
  variable_list computed = gradients(term, fused);
  for (size_t i = 0; i < fused.size(); ++i) results[fused[i]] = std::move(computed[i]);
  return results;
}

variable_list backward_from_packed(const variable_list& incoming,
                                   const torch::autograd::ivalue_list& packed) {
  return backward(unpack(packed), incoming[0], packed.back().toDimVector());
}

}  // namespace

Backward::Backward(const Term& term, bool in_place) : term_(term) {
  torch::autograd::edge_list edges(term.size() + 1);
  // An input that no gradient reads is not saved, and a number stands in for it.
  uint32_t needed = ~0U << (is_value(term) ? term.formula->signature.inputs : 0);
  term.for_each_tensor([&](int position, const at::Tensor& tensor) {
    term_.tensor_at(position).reset();
    if (!tensor.requires_grad()) return;
    edges[position] = torch::autograd::impl::gradient_edge(tensor);
    if (is_value(term)) needed |= term.formula->slope_reads(position);
  });
  set_next_edges(std::move(edges));

  if (keeps_result(term, in_place)) {
    term_.formula = term.formula->slope.get();
    at_result_ = true;
    return;
  }
  at::Tensor original;
  term.for_each_tensor([&](int position, const at::Tensor& tensor) {
    if ((needed >> position & 1) == 0) return;
    const bool overwritten = in_place && tensor.is_same(term.arguments[0].tensor);
    if (overwritten && !original.defined()) original = tensor.clone();
    saved_positions_.push_back(position);
    saved_.emplace_back(overwritten ? original : tensor, /*is_output=*/false);
  });
}

void Backward::save_result(const at::Tensor& result, bool in_place) {
  if (!at_result_) return;
  saved_positions_.push_back(0);
  saved_.emplace_back(result, /*is_output=*/true, in_place && result.is_view());
}

// "squared_relu" gives "SquaredReluBackward".
std::string Backward::name() const {
  std::string name;
  bool starts_word = true;
  for (const unsigned char letter : term_.formula->signature.name) {
    if (letter != '_') name += static_cast<char>(starts_word ? std::toupper(letter) : letter);
    starts_word = letter == '_';
  }
  return name + "Backward";
}

void Backward::release_variables() {
  const std::scoped_lock lock(mutex_);
  for (auto& variable : saved_) variable.reset_data();
}

Term Backward::restored() {
  Term term = term_;
  for (size_t i = 0; i < saved_.size(); ++i) {
    term.tensor_at(saved_positions_[i]) = saved_[i].unpack(getptr());
  }
  return term;
}

at::DimVector Backward::wanted() const {
  at::DimVector positions;
  for (int i = 0; i <= term_.size(); ++i) {
    if (task_should_compute_output(i)) positions.push_back(i);
  }
  return positions;
}

variable_list Backward::apply(variable_list&& incoming) {
  const std::scoped_lock lock(mutex_);
  return backward(restored(), incoming[0], wanted());
}

void Backward::compiled_args(torch::dynamo::autograd::CompiledNodeArgs& args) const {
  args.collect(term_.formula->key);

  args.collect(term_.dtype);
  for (int i = 0; i < term_.size(); ++i) {
    args.collect(term_.arguments[i].number);
    args.collect(static_cast<int64_t>(term_.orders[i]));
  }
  for (const int position : saved_positions_) args.collect(static_cast<int64_t>(position));
  args.collect(saved_, /*is_output=*/at_result_);
}

variable_list Backward::apply_with_saved(const variable_list& incoming,
                                         torch::dynamo::autograd::SwapSavedVariables& saved) {
  saved.before(saved_);
  torch::jit::Stack packed = pack(restored());
  packed.emplace_back(c10::IntArrayRef(wanted()));
  variable_list results = trace_backward(*this, saved, backward_from_packed, incoming, packed);
  saved.after(saved_);
  return results;
}

}  // namespace myops::pointwise
