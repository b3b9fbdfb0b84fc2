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
    case Operation::maximum:
      return {Opcode::maximum, Opcode::maximum};
    case Operation::minimum:
      return {Opcode::minimum, Opcode::minimum};
    case Operation::where:
      return {Opcode::keep_if, Opcode::keep_unless};
    default:
      return {Opcode::equal, Opcode::equal};
  }
}

bool is_comparison(const Step& step) {
  return step.operation == Operation::less || step.operation == Operation::less_equal ||
         step.operation == Operation::equal;
}

bool is_logic(const Step& step) {
  return step.operation == Operation::logical_and || step.operation == Operation::logical_or ||
         step.operation == Operation::logical_not;
}

bool is_call(const Step& step) {
  return step.operation == Operation::primitive || step.operation == Operation::power ||
         step.operation == Operation::fmod;
}

uint8_t function_of(Extra extra) { return formula::kPrimitiveCount + static_cast<int>(extra); }

uint8_t function_of(const Step& step) {
  if (step.operation == Operation::primitive) return step.primitive;
  return function_of(step.operation == Operation::power ? Extra::pow : Extra::fmod);
}

struct Pair {
  int first, second;  // Rows of the table of primitives.
  Extra function;
};

constexpr Pair kPairs[] = {
    {formula::kRowOfSigmoidOf, formula::kRowOfSigmoidComplementOf, Extra::sigmoid_and_complement},
    {formula::kRowOfSoftplusOf, formula::kRowOfSigmoidOf, Extra::softplus_and_sigmoid},
};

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
      if (step.operation == Operation::primitive) primitives_[{step.primitive, step.a}] = i;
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
      ++reads_left_[graph.results()[r]];
    }

    code_ = &schedule.setup;
    for (const int i : in_setup) compute(i);
    keep_accumulator();
    code_->push_back({Opcode::end});

    code_ = &schedule.body;
    accumulated_ = -1;
    for (const int i : in_body) {
      compute(i);
      store_results_of(i);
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

  int take_slot() {
    if (free_slots_.empty()) return schedule_.places++;
    const int slot = free_slots_.back();
    free_slots_.pop_back();
    return slot;
  }

  void note_read(int step) {
    const bool in_slot = place_[step] >= schedule_.sources.count && !is_uniform_[step];
    if (--reads_left_[step] == 0 && in_slot) free_slots_.push_back(place_[step]);
  }

  // Stores the accumulator, unless it is in memory or has no more than `reads` reads left.
  void keep_accumulator(int reads = 0) {
    if (accumulated_ < 0 || place_[accumulated_] >= 0 || reads_left_[accumulated_] <= reads) return;
    place_[accumulated_] = take_slot();
    code_->push_back({Opcode::store, 0, place_[accumulated_]});
  }

  void emit(Opcode opcode, int operand, int condition = 0) {
    const auto twin = static_cast<Opcode>(static_cast<int>(opcode) + 1);
    code_->push_back({is_uniform_[operand] ? twin : opcode, 0, place_[operand], condition});
  }

  void load(int step) {
    if (accumulated_ == step) return;
    keep_accumulator();
    emit(Opcode::load, step);
    accumulated_ = step;
  }

  void compute(int index) {
    const Step& step = steps_[index];
    if (place_[index] >= 0) return;  // It came with its pair.
    if (is_call(step)) {
      call(index);
    } else if (is_logic(step)) {
      place_[index] = take_slot();
      const Opcode opcode = step.operation == Operation::logical_and  ? Opcode::logical_and
                            : step.operation == Operation::logical_or ? Opcode::logical_or
                                                                      : Opcode::logical_not;
      code_->push_back(
          {opcode, 0, place_[step.a], place_[step.b < 0 ? step.a : step.b], place_[index]});
    } else {
      on_accumulator(index);
    }
    for (const int operand : distinct_operands(step)) note_read(operand);
  }

  void on_accumulator(int index) {
    const Step& step = steps_[index];
    if (accumulated_ != step.a && accumulated_ != step.b)
      load(is_uniform_[step.a] ? step.b : step.a);
    const bool squares = step.operation == Operation::multiply && step.a == step.b;
    if (step.a == step.b && !squares) keep_accumulator();
    const auto [on_first, on_second] = opcodes_of(step.operation);
    const Opcode opcode = accumulated_ == step.a ? on_first : on_second;
    const int other = accumulated_ == step.a ? step.b : step.a;
    if (is_comparison(step)) {
      emit(opcode, other, place_[index] = take_slot());
      return;
    }
    keep_accumulator(/*reads=*/1);
    if (squares) {
      code_->push_back({Opcode::square});
    } else {
      emit(opcode, other, step.c < 0 ? 0 : place_[step.c]);
    }
    accumulated_ = index;
  }

  void call(int index) {
    const Step& step = steps_[index];
    keep_accumulator();
    for (const auto& [first_row, second_row, function] : kPairs) {
      const int first = pending_primitive(first_row, step.a);
      const int second = pending_primitive(second_row, step.a);
      if (first < 0 || second < 0 || (first != index && second != index)) continue;
      place_[first] = take_slot();
      place_[second] = take_slot();
      code_->push_back(
          {Opcode::call, function_of(function), place_[step.a], place_[second], place_[first]});
      accumulated_ = first;
      --reads_left_[step.a];  // Both have read it.
      return;
    }
    place_[index] = take_slot();
    code_->push_back({Opcode::call, function_of(step), place_[step.a],
                      place_[step.b < 0 ? step.a : step.b], place_[index]});
    accumulated_ = index;
  }

  // The step that applies that primitive to that operand, if it is still to be computed; or -1.
  [[nodiscard]] int pending_primitive(int row, int operand) const {
    const auto found = primitives_.find({row, operand});
    return found == primitives_.end() || place_[found->second] >= 0 ? -1 : found->second;
  }

  void store_results_of(int step) {
    const auto [first, end] = result_places_.equal_range(step);
    for (auto result = first; result != end; ++result) {
      load(step);
      code_->push_back({Opcode::store_result, 0, result->second});
      note_read(step);
    }
    result_places_.erase(first, end);
  }

  const std::vector<Step>& steps_;
  Schedule& schedule_;
  std::vector<Instruction>* code_ = nullptr;
  std::vector<bool> is_uniform_;
  std::vector<int> reads_left_;
  std::vector<int> place_;                         // -1 until it is in memory.
  std::map<std::pair<int, int>, int> primitives_;  // By row and operand.
  std::multimap<int, int> result_places_;          // Those still to be stored, by step.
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
