// Runs any graph on one thread's tiles, with no compiler.
#pragma once

#include <myops/pointwise/cpu/tiling.h>
#include <myops/pointwise/evaluator/schedule.h>
#include <myops/runtime/scratch.h>

#include <algorithm>
#include <cmath>

namespace myops::pointwise::cpu {

template <class T>
class Evaluator {
 public:
  Evaluator(const Schedule& schedule, const Interpreter& interpreter, ElementType type)
      : schedule_(schedule),
        interpreter_(interpreter),
        step_(interpreter.step),
        operands_(schedule.sources.count + schedule.results),
        places_(schedule.places),
        // After the slots come two blocks for each result, for repairs.
        memory_(allocate_scratch<T>((schedule.places - operands_ + 2 * schedule.results) * step_)) {
    for (int i = operands_; i < schedule.places; ++i) places_[i] = block(i);
    for (const auto& [place, value] : schedule.constants) {
      std::fill_n(block(place), step_, static_cast<T>(value));
    }
    if (schedule.place_of_type_index >= 0) {
      std::fill_n(block(schedule.place_of_type_index), step_, static_cast<T>(type));
    }
  }

  void operator()(const Streams& streams, int64_t count) {
    advancing_.clear();
    for (int i = 0; i < operands_; ++i) {
      places_[i] = streams.data[i];
      if (streams.flows[i] != Flow::still) advancing_.push_back(i);
    }
    advancing_.push_back(-1);
    const Care care = schedule_.repairs ? Care::stop_if_spoilt : Care::none;
    while ((count -= run(advancing_.data(), count, care)) > 0) {
      repair_block();
      count -= step_;
      for (const int i : advancing_) {
        if (i >= 0) places_[i] = at(i) + step_;
      }
    }
  }

 private:
  T* block(int place) { return memory_.get() + (place - operands_) * step_; }
  T* at(int place) { return static_cast<T*>(places_[place]); }

  int64_t run(const int* advancing, int64_t count, Care care) {
    return interpreter_.run({schedule_.setup.data(), schedule_.body.data(), advancing},
                            places_.data(), count, care);
  }

  // Computes one block, with its results going to the blocks from `first` on.
  void run_aside(int first, Care care) {
    constexpr int kNone = -1;
    void** const results = &places_[schedule_.sources.count];
    const PerOperand<void*> true_places(results, results + schedule_.results);
    for (int r = 0; r < schedule_.results; ++r) results[r] = block(first + r);
    run(&kNone, step_, care);
    std::ranges::copy(true_places, results);
  }

  // A NaN argument and a gradient that has overflowed must show in the result.
  bool may_repair(int lane) {
    for (int i = 0; i < schedule_.sources.count; ++i) {
      const T source = at(i)[lane];
      if (i < schedule_.sources.arity ? std::isnan(source) : !std::isfinite(source)) return false;
    }
    return true;
  }

  // Only results that are not finite change, so a value's bits do not depend on its neighbours.
  void repair_block() {
    const int quick = schedule_.places;
    const int careful = quick + schedule_.results;
    run_aside(quick, Care::none);
    bool has_careful_results = false;
    for (int i = 0; i < schedule_.results * step_; ++i) {
      if (std::isfinite(block(quick)[i]) || !may_repair(i % step_)) continue;
      if (!std::exchange(has_careful_results, true)) {
        [[maybe_unused]] const instructions::KeepSubnormals<true> keep;
        run_aside(careful,
                  schedule_.zero_absorbs ? Care::subnormals_and_absorbing_zero : Care::subnormals);
      }
      block(quick)[i] = block(careful)[i];
    }
    for (int r = 0; r < schedule_.results; ++r) {
      std::copy_n(block(quick + r), step_, at(schedule_.sources.count + r));
    }
  }

  const Schedule& schedule_;
  const Interpreter& interpreter_;
  int step_;
  int operands_;
  c10::SmallVector<void*, 32> places_;
  PerOperand<int> advancing_;
  Scratch<T> memory_;
};

}  // namespace myops::pointwise::cpu
