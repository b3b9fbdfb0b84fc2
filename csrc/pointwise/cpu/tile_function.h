// What computes one thread's tiles: a formula's compiled loop, or else the evaluator.
#pragma once

#include <c10/util/ArrayRef.h>
#include <myops/pointwise/cpu/table.h>
#include <myops/pointwise/evaluator/repair.h>

#include <optional>

namespace myops::pointwise::cpu {

template <class T>
class TileFunction {
 public:
  // Counts are multiples of this.
  static int block_of(Method method) {
    return method.loop != nullptr ? method.loop->block : interpreter_for<T>().block;
  }

  // A call's flows may differ from these by being native where these are 16-bit or summed. With
  // `may_convert`, they may also be 16-bit or interleaved where these are native.
  TileFunction(Method method, c10::ArrayRef<Flow> flows, int sources, bool may_convert = false)
      : repair_(*method.schedules) {
    if (const Loop* loop = method.loop) {
      bool is_uniform = loop->uniform != nullptr;
      for (int i = 0; i < sources; ++i) {
        is_uniform = is_uniform && (!loop->roles.is_parameter(i) || flows[i] == Flow::uniform);
      }
      const auto is_narrow = [](Flow f) { return f == Flow::float16 || f == Flow::bfloat16; };
      const bool converts = may_convert || std::ranges::any_of(flows, is_narrow);
      function_ = !is_uniform ? loop->general : converts ? loop->uniform_converting : loop->uniform;
      return;
    }
    std::string uniform(sources, false);
    for (int i = 0; i < sources; ++i) uniform[i] = flows[i] == Flow::uniform ? 1 : 0;
    evaluator_.emplace(method.schedules->for_uniform_sources(uniform));
  }

  void operator()(const Streams& streams, int64_t count) {
    evaluator_ ? (*evaluator_)(streams, count, repair_) : function_(streams, count, repair_);
  }

  Repair& repair() { return repair_; }

 private:
  Loop::Function function_ = nullptr;
  std::optional<Evaluator<T>> evaluator_;
  CarefulRepair<T> repair_;
};

}  // namespace myops::pointwise::cpu
