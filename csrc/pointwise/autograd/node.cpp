#include <myops/pointwise/autograd/evaluate.h>
#include <myops/pointwise/autograd/node.h>
#include <myops/pointwise/execution/layout.h>
#include <myops/pointwise/schemas/internal.h>

#include <algorithm>
#include <cctype>

namespace myops::pointwise {
namespace {

using torch::autograd::variable_list;
using Kind = Derivation::Kind;

// Out of place, a formula with parameters keeps its input, from which the slope is more accurate.
bool keeps_result(const Pass& pass, bool in_place) {
  const Formula* slope = pass.formula().slope.get();
  if (slope == nullptr || !pass.routine->is_value() || (!in_place && pass.size() > 1)) return false;
  return pass.like[0] == kLikeValue &&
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

// `forward.like` is that of each argument's gradient.
variable_list backward(Pass forward, bool at_result, const variable_list& incoming,
                       const Positions& wanted) {
  forward.formula().check_is_current();
  variable_list gradients(forward.size());
  const Routine& routine = *forward.routine;
  const Positions like = std::move(forward.like);
  Pass pass = std::move(forward);
  Derivation derivation{Kind::backward, wanted};
  for (size_t r = 0; r < incoming.size(); ++r) {
    if (!incoming[r].defined()) continue;
    derivation.results.push_back(static_cast<int>(r));
    pass.arguments.push_back({incoming[r]});
  }
  if (wanted.empty() || derivation.results.empty()) return gradients;
  pass.routine = &routine.derive(at_result ? Derivation{Kind::scale} : derivation);

  // Autograd's engine sums and converts the gradient of an argument that was not saved.
  derivation.arguments.clear();
  pass.like.clear();
  for (size_t r = 0; r < wanted.size(); ++r) {
    const int factor = like[wanted[r]] < 0 && !at_result ? factor_equal_to(pass, r) : -1;
    if (factor >= 0) {
      gradients[wanted[r]] = pass.arguments[factor].tensor;
    } else {
      derivation.arguments.push_back(wanted[r]);
      pass.like.push_back(like[wanted[r]]);
    }
  }
  if (pass.like.empty()) return gradients;
  if (pass.like.size() < wanted.size()) pass.routine = &routine.derive(derivation);
  Tensors computed = evaluate(pass);
  for (size_t r = 0; r < computed.size(); ++r) {
    gradients[derivation.arguments[r]] = std::move(computed[r]);
  }
  return gradients;
}

Positions positions_in(const c10::IValue& list) {
  const at::DimVector positions = list.toDimVector();
  return {positions.begin(), positions.end()};
}

// What apply_with_saved packs: _evaluate's arguments, `at_result` and `wanted`.
variable_list backward_from_packed(const variable_list& incoming,
                                   const torch::autograd::ivalue_list& packed) {
  Pass pass{&Formula::find(packed[3].toStringView()).value.derive(packed[4].toStringView()),
            {},
            positions_in(packed[5]),
            packed[6].toScalarType()};
  unpack_arguments(packed, pass.routine->arguments.count, pass);
  return backward(std::move(pass), packed[kEvaluateArguments].toBool(), incoming,
                  positions_in(packed.back()));
}

}  // namespace

Backward::Backward(const Pass& pass, bool in_place)
    : pass_{pass.routine, {}, Positions(pass.size(), kLikeValue), pass.dtype} {
  torch::autograd::edge_list edges(pass.size());
  Derivation derivation{Kind::backward};
  for (const Argument& argument : pass.arguments) pass_.arguments.push_back({{}, argument.number});
  pass.for_each_tensor([&](int position, const at::Tensor& tensor) {
    if (!tensor.requires_grad()) return;
    edges[position] = torch::autograd::impl::gradient_edge(tensor);
    derivation.arguments.push_back(position);
  });
  set_next_edges(std::move(edges));

  if (keeps_result(pass, in_place)) {
    pass_.routine = &pass.formula().slope->value;
    at_result_ = true;
    return;
  }
  // The gradient of a value has the full shape, so an input or a fixed parameter that no derivative
  // reads need not be saved. A number stands in for it.
  const Routine* slopes = nullptr;
  if (pass.routine->is_value() && std::ranges::max(pass.like) < 0) {
    for (int r = 0; r < pass.routine->result_count(); ++r) derivation.results.push_back(r);
    slopes = &pass.routine->derive(derivation);
  }
  at::Tensor original;
  pass.for_each_tensor([&](int position, const at::Tensor& tensor) {
    const bool may_be_summed =
        position >= pass.formula().signature.inputs && tensor.requires_grad();
    if (slopes != nullptr && !may_be_summed && !slopes->reads[position]) {
      const bool is_like_value = tensor.scalar_type() == pass.dtype &&
                                 has_shape(tensor, broadcast_shape<c10::SymInt>(pass));
      pass_.like[position] = is_like_value ? kLikeValue : kLikeWideValue;
      return;
    }
    const bool overwritten = in_place && tensor.is_same(pass.arguments[0].tensor);
    if (overwritten && !original.defined()) original = tensor.clone();
    pass_.like[position] = position;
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
  for (const unsigned char letter : pass_.formula().signature.name) {
    if (letter != '_') name += static_cast<char>(starts_word ? std::toupper(letter) : letter);
    starts_word = letter == '_';
  }
  return name + "Backward";
}

void Backward::release_variables() {
  const std::scoped_lock lock(mutex_);
  for (auto& variable : saved_) variable.reset_data();
}

Pass Backward::restored() {
  Pass pass = pass_;
  for (size_t i = 0; i < saved_.size(); ++i) {
    pass.arguments[saved_positions_[i]].tensor = saved_[i].unpack(getptr());
  }
  return pass;
}

Positions Backward::wanted() const {
  Positions positions;
  for (int i = 0; i < pass_.size(); ++i) {
    if (task_should_compute_output(i)) positions.push_back(i);
  }
  return positions;
}

variable_list Backward::apply(variable_list&& incoming) {
  const std::scoped_lock lock(mutex_);
  return backward(restored(), at_result_, incoming, wanted());
}

void Backward::compiled_args(torch::dynamo::autograd::CompiledNodeArgs& args) const {
  args.collect(pass_.formula().key);
  args.collect(pass_.routine->lineage);
  args.collect(pass_.dtype);
  args.collect(at_result_);
  for (int i = 0; i < pass_.size(); ++i) {
    args.collect(pass_.arguments[i].number);
    args.collect(static_cast<int64_t>(pass_.like[i]));
  }
  args.collect(saved_, /*is_output=*/at_result_);
}

variable_list Backward::apply_with_saved(const variable_list& incoming,
                                         torch::dynamo::autograd::SwapSavedVariables& saved) {
  saved.before(saved_);
  torch::jit::Stack packed = pack(restored());
  const Positions positions = wanted();
  torch::jit::push(packed, at_result_, std::vector<int64_t>(positions.begin(), positions.end()));
  variable_list results = trace_backward(*this, saved, backward_from_packed, incoming, packed);
  saved.after(saved_);
  return results;
}

}  // namespace myops::pointwise
