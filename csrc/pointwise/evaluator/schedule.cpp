#include <myops/formula/primitives.h>
#include <myops/pointwise/evaluator/schedule.h>

#include <algorithm>
#include <utility>

namespace myops::pointwise::cpu {
namespace {

using formula::operands_of;
using formula::Operation;
using formula::Step;

// The opcodes of an operation whose first operand is in the accumulator, and whose second is.
std::pair<Opcode, Opcode> opcodes_of(Operation operation) {
  switch (operation) {
    case Operation::add:
      return {Opcode::add, Opcode::add};
    case Operation::subtract:
      return {Opcode::subtract, Opcode::subtract_from};
    case Operation::multiply:
      return {Opcode::multiply, Opcode::multiply};
    case Operation::divide:
      return {Opcode::divide, Opcode::divide_into};
    case Operation::less:
      return {Opcode::less, Opcode::greater};
    case Operation::less_equal:
      return {Opcode::less_equal, Opcode::greater_equal};
    case Operation::equal:
      return {Opcode::equal, Opcode::equal};
    case Operation::logical_and:
      return {Opcode::logical_and, Opcode::logical_and};
    default:
      return {Opcode::logical_or, Opcode::logical_or};
  }
}

bool is_call(const Step& step) {
  return step.operation == Operation::primitive || step.operation == Operation::power ||
         step.operation == Operation::fmod;
}

uint8_t function_of(const Step& step) {
  if (step.operation == Operation::primitive) return step.primitive;
  const Binary binary = step.operation == Operation::power ? Binary::pow : Binary::fmod;
  return formula::kPrimitiveCount + static_cast<int>(binary);
}

template <class... Primitives>
bool flushes(const Step& step, formula::PrimitiveList<Primitives...> /*all*/) {
  constexpr bool kFlushes[] = {Primitives::template kFlushes<math::Vec<float, 1>>...};
  return step.operation == Operation::power ||
         (step.operation == Operation::primitive && kFlushes[step.primitive]);
}

class Scheduler {
 public:
  Scheduler(const formula::Graph& graph, const std::string& uniform, Schedule& schedule)
      : steps_(graph.steps()),
        schedule_(schedule),
        is_uniform_(steps_.size()),
        reads_left_(steps_.size()),
        place_(steps_.size(), -1) {
    std::vector<int> in_setup;
    std::vector<int> in_body;
    for (size_t i = 0; i < steps_.size(); ++i) {
      const Step& step = steps_[i];
      is_uniform_[i] = true;
      for (const int operand : distinct_operands(step)) {
        is_uniform_[i] = is_uniform_[i] && is_uniform_[operand];
        ++reads_left_[operand];
      }
      if (step.operation == Operation::argument) {
        place_[i] = formula::position_of(step);
        is_uniform_[i] = uniform[place_[i]] != 0;
      } else if (step.operation == Operation::constant) {
        place_[i] = schedule.places++;
        schedule.constants.emplace_back(place_[i], step.value);
      } else if (step.operation == Operation::type_index) {
        place_[i] = schedule.place_of_type_index = schedule.places++;
      } else {
        (is_uniform_[i] ? in_setup : in_body).push_back(i);
      }
    }
    for (int r = 0; r < schedule.results; ++r) {
      result_places_.emplace(graph.results()[r], schedule.sources.count + r);
    }

    code_ = &schedule.setup;
    for (const int i : in_setup) compute(i, /*next=*/nullptr);
    code_->push_back({Opcode::end});

    code_ = &schedule.body;
    accumulated_ = -1;
    for (size_t k = 0; k < in_body.size(); ++k) {
      compute(in_body[k], k + 1 < in_body.size() ? &steps_[in_body[k + 1]] : nullptr);
      store_results_of(in_body[k]);
    }
    while (!result_places_.empty()) store_results_of(result_places_.begin()->first);
    code_->push_back({Opcode::end});
  }

 private:
  static std::vector<int> distinct_operands(const Step& step) {
    std::vector<int> operands;
    for (const int operand : operands_of(step)) {
      if (operand >= 0 && std::ranges::count(operands, operand) == 0) operands.push_back(operand);
    }
    return operands;
  }

  // Whether the step can do without a copy of that operand in memory.
  static bool takes_from_accumulator(const Step& step, int operand) {
    const auto times = std::ranges::count(operands_of(step), operand);
    return !is_call(step) && times == (step.operation == Operation::multiply && step.a == step.b ? 2 : 1);
  }

  void load(int step) {
    if (std::exchange(accumulated_, step) != step) code_->push_back({Opcode::load, 0, place_[step]});
  }

  int take_slot() {
    if (free_slots_.empty()) return schedule_.places++;
    const int slot = free_slots_.back();
    free_slots_.pop_back();
    return slot;
  }

  void compute(int index, const Step* next) {
    const Step& step = steps_[index];
    if (!is_call(step)) {
      if (std::ranges::count(operands_of(step), accumulated_) == 0 || accumulated_ < 0) load(step.a);
      code_->push_back(on_accumulator(step));
    }
    for (const int operand : distinct_operands(step)) {
      const bool in_slot = place_[operand] >= schedule_.sources.count && !is_uniform_[operand];
      if (--reads_left_[operand] == 0 && in_slot) free_slots_.push_back(place_[operand]);
    }
    accumulated_ = index;

    const int read_at_once = next != nullptr && takes_from_accumulator(*next, index) ? 1 : 0;
    if (is_call(step)) {
      place_[index] = take_slot();
      code_->push_back({Opcode::call, function_of(step), place_[step.a],
                        place_[step.b < 0 ? step.a : step.b], place_[index]});
    } else if (is_uniform_[index] || reads_left_[index] > read_at_once) {
      place_[index] = take_slot();
      code_->push_back({Opcode::store, 0, place_[index]});
    }
  }

  [[nodiscard]] Instruction on_accumulator(const Step& step) const {
    if (step.operation == Operation::logical_not) return {Opcode::logical_not};
    if (step.operation == Operation::where) {
      if (accumulated_ == step.c) return {Opcode::choose, 0, place_[step.a], place_[step.b]};
      if (accumulated_ == step.a) return {Opcode::keep_if, 0, place_[step.c], place_[step.b]};
      return {Opcode::keep_unless, 0, place_[step.c], place_[step.a]};
    }
    if (step.operation == Operation::multiply && step.a == step.b) return {Opcode::square};
    const auto [on_first, on_second] = opcodes_of(step.operation);
    return accumulated_ == step.a ? Instruction{on_first, 0, place_[step.b]}
                                  : Instruction{on_second, 0, place_[step.a]};
  }

  void store_results_of(int step) {
    const auto [first, end] = result_places_.equal_range(step);
    for (auto result = first; result != end; ++result) {
      load(step);
      code_->push_back({Opcode::store_result, 0, result->second});
    }
    result_places_.erase(first, end);
  }

  const std::vector<Step>& steps_;
  Schedule& schedule_;
  std::vector<Instruction>* code_ = nullptr;
  std::vector<bool> is_uniform_;
  std::vector<int> reads_left_;
  std::vector<int> place_;
  std::multimap<int, int> result_places_;  // Those still to be stored, by step.
  std::vector<int> free_slots_;
  int accumulated_ = -1;
};

}  // namespace

const Schedule& Schedules::for_uniform_sources(const std::string& uniform) const {
  const std::scoped_lock lock(mutex_);
  if (const auto found = made_.find(uniform); found != made_.end()) return found->second;
  const formula::Graph graph = graph_.values_only();
  Schedule schedule;
  schedule.sources = sources_;
  schedule.results = static_cast<int>(graph.results().size());
  schedule.places = sources_.count + schedule.results;
  schedule.zero_absorbs = zero_absorbs_;
  // In a derivative, which has factors, the processor flushes products too.
  schedule.repairs = zero_absorbs_ || sources_.count > sources_.arity ||
                     std::ranges::any_of(graph.steps(), [](const Step& step) {
                       return flushes(step, formula::AllPrimitives{});
                     });
  const Scheduler scheduler(graph, uniform, schedule);
  return made_.emplace(uniform, std::move(schedule)).first->second;
}

}  // namespace myops::pointwise::cpu
