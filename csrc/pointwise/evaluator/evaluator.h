// Runs any graph on one thread's tiles, with no compiler.
#pragma once

#include <c10/core/CPUAllocator.h>
#include <myops/pointwise/cpu/tiling.h>
#include <myops/pointwise/evaluator/schedule.h>
#include <myops/runtime/capability.h>

#include <algorithm>

namespace myops::pointwise::cpu {

template <class T>
const Interpreter& interpreter_for() {
  const Interpreters& both = PerIsa<Interpreters>::of<void>().current();
  return sizeof(T) == sizeof(float) ? both.for_float : both.for_double;
}

template <class T>
class Evaluator {
 public:
  explicit Evaluator(const Schedule& schedule)
      : schedule_(schedule),
        interpreter_(interpreter_for<T>()),
        block_(interpreter_.block),
        operands_(schedule.sources + schedule.results),
        places_(schedule.places),
        memory_(c10::GetCPUAllocator()->allocate(sizeof(T) * schedule.places * block_)) {
    for (int i = 0; i < schedule.places; ++i) places_[i] = row(i);
    for (const auto& [place, value] : schedule.constants) {
      std::fill_n(row(place), block_, static_cast<T>(value));
    }
  }

  // A block of its own for each place. Those of the operands serve `run_on_rows`.
  T* row(int place) { return static_cast<T*>(memory_.get()) + place * block_; }

  void run_on_rows(Mode mode) {
    constexpr int kNone = -1;
    for (int i = 0; i < operands_; ++i) places_[i] = row(i);
    run(&kNone, nullptr, block_, mode);
  }

  void operator()(const Streams& streams, int64_t count, Repair& repair) {
    advancing_.clear();
    for (int i = 0; i < operands_; ++i) {
      places_[i] = streams.data[i];
      if (streams.flows[i] != Flow::uniform) advancing_.push_back(i);
    }
    advancing_.push_back(-1);
    const Mode mode = schedule_.repairs ? Mode::stop_unless_finite : Mode::plain;
    while ((count -= run(advancing_.data(), streams.ahead, count, mode)) > 0) {
      repair_block(repair);
      count -= block_;
      for (const int i : advancing_) {
        if (i >= 0) places_[i] = static_cast<T*>(places_[i]) + block_;
      }
    }
  }

 private:
  int64_t run(const int* advancing, const int64_t* ahead, int64_t count, Mode mode) {
    return interpreter_.run({schedule_.setup.data(), schedule_.body.data(), advancing, ahead},
                            places_.data(), count, mode);
  }

  void repair_block(Repair& repair) {
    const PerOperand<void*> at(places_.begin(), places_.begin() + operands_);
    for (int i = 0; i < schedule_.sources; ++i) std::copy_n(static_cast<T*>(at[i]), block_, row(i));
    run_on_rows(Mode::plain);
    repair.run(repair, row(0), block_);
    for (int i = schedule_.sources; i < operands_; ++i)
      std::copy_n(row(i), block_, static_cast<T*>(at[i]));
    std::ranges::copy(at, places_.begin());
  }

  const Schedule& schedule_;
  const Interpreter& interpreter_;
  int block_;
  int operands_;
  c10::SmallVector<void*, 32> places_;
  PerOperand<int> advancing_;
  c10::DataPtr memory_;
};

}  // namespace myops::pointwise::cpu
