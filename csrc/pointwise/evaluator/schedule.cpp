#include <myops/formula/errors.h>
#include <myops/formula/repair.h>
#include <myops/pointwise/evaluator/schedule.h>

#include <algorithm>
#include <utility>

namespace myops::pointwise::cpu {
namespace {

using formula::operands_of;
using formula::Operation;
using formula::Step;

uint8_t function_of(Extra extra) { return formula::kPrimitiveCount + static_cast<int>(extra); }

// How the interpreter does a step.
struct Translation {
  enum Kind : uint8_t { leaf, arithmetic, comparison, logic, call } kind;
  // With its first operand in the accumulator, and with its second.
  Opcode on_first = Opcode::call, on_second = on_first;
  uint8_t function = 0;
};

Translation translation_of(const Step& step) {
  using enum Translation::Kind;
  const auto calling = [](int function) {
    return Translation{.kind = call, .function = static_cast<uint8_t>(function)};
  };
  switch (step.operation) {
    case Operation::argument:
    case Operation::constant:
      return {leaf};
    case Operation::primitive:
      return calling(step.primitive);
    case Operation::power:
      return calling(function_of(Extra::pow));
    case Operation::fmod:
      return calling(function_of(Extra::fmod));
    case Operation::add:
      return {arithmetic, Opcode::add};
    case Operation::subtract:
      return {arithmetic, Opcode::subtract, Opcode::subtract_from};
    case Operation::multiply:
      return {arithmetic, Opcode::multiply};
    case Operation::divide:
      return {arithmetic, Opcode::divide, Opcode::divide_into};
    case Operation::maximum:
      return {arithmetic, Opcode::maximum};
    case Operation::minimum:
      return {arithmetic, Opcode::minimum};
    case Operation::where:
      return {arithmetic, Opcode::keep_if, Opcode::keep_unless};
    case Operation::less:
      return {comparison, Opcode::less, Opcode::greater};
    case Operation::less_equal:
      return {comparison, Opcode::less_equal, Opcode::greater_equal};
    case Operation::equal:
      return {comparison, Opcode::equal};
    case Operation::logical_and:
      return {logic, Opcode::logical_and};
    case Operation::logical_or:
      return {logic, Opcode::logical_or};
    case Operation::logical_not:
      return {logic, Opcode::logical_not};
    case Operation::mean:
    case Operation::sum:
    case Operation::amax:
    case Operation::length:
    case Operation::index:
    case Operation::stop_gradient:
    case MYOPS_LOWERED_AWAY:
      break;
  }
  formula::fail("myops: the evaluator was given a graph that is not lowered and pointwise");
}

struct Pair {
  int first, second;  // Rows of the table of primitives.
  Extra function;
};

constexpr Pair kPairs[] = {
    {formula::rows::sigmoid, formula::rows::sigmoid_complement, Extra::sigmoid_and_complement},
    {formula::rows::softplus, formula::rows::sigmoid, Extra::softplus_and_sigmoid},
};

class Scheduler {
 public:
  Scheduler(const formula::Graph& graph, const std::string& uniform, Schedule& schedule)
      : steps_(graph.steps()),
        schedule_(schedule),
        is_uniform_(steps_.size()),
        reads_left_(steps_.size()),
        place_(steps_.size(), -1) {
    schedule.sources = static_cast<int>(uniform.size());
    schedule.results = static_cast<int>(graph.results().size());
    schedule.places = schedule.sources + schedule.results;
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
      } else {
        (is_uniform_[i] ? in_setup : in_body).push_back(i);
      }
    }
    for (int r = 0; r < schedule.results; ++r) {
      result_places_.emplace(graph.results()[r], schedule.sources + r);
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
    const bool in_slot = place_[step] >= schedule_.sources && !is_uniform_[step];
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
    const Translation how = translation_of(step);
    if (how.kind == Translation::call) {
      call(index, how.function);
    } else if (how.kind == Translation::logic) {
      place_[index] = take_slot();
      code_->push_back(
          {how.on_first, 0, place_[step.a], place_[step.b < 0 ? step.a : step.b], place_[index]});
    } else {
      on_accumulator(index, how);
    }
    for (const int operand : distinct_operands(step)) note_read(operand);
  }

  void on_accumulator(int index, Translation how) {
    const Step& step = steps_[index];
    if (accumulated_ != step.a && accumulated_ != step.b)
      load(is_uniform_[step.a] ? step.b : step.a);
    const bool squares = step.operation == Operation::multiply && step.a == step.b;
    if (step.a == step.b && !squares) keep_accumulator();
    const Opcode opcode = accumulated_ == step.a ? how.on_first : how.on_second;
    const int other = accumulated_ == step.a ? step.b : step.a;
    if (how.kind == Translation::comparison) {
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

  void call(int index, uint8_t own_function) {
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
    code_->push_back({Opcode::call, own_function, place_[step.a],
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

Schedules::Schedules(formula::Graph lowered, formula::Arguments arguments, bool is_derivative)
    : graph(std::move(lowered)),
      arguments(arguments),
      repairs_(repairable(graph, is_derivative) != formula::Repairable::none) {}

const Schedule& Schedules::for_uniform_sources(const std::string& uniform) const {
  const std::scoped_lock lock(mutex_);
  if (const auto found = made_.find(uniform); found != made_.end()) return found->second;
  Schedule schedule;
  schedule.repairs = repairs_;
  const Scheduler scheduler(graph, uniform, schedule);
  return made_.emplace(uniform, std::move(schedule)).first->second;
}

const Schedule& Schedules::careful() const {
  const std::scoped_lock lock(mutex_);
  if (careful_) return *careful_;
  Schedule schedule;
  const formula::Graph steps = careful_graph(graph, arguments);
  const Scheduler scheduler(steps, std::string(arguments.count, 0), schedule);
  return careful_.emplace(std::move(schedule));
}

}  // namespace myops::pointwise::cpu
