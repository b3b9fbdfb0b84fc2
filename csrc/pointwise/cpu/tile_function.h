// What computes one thread's tiles: a formula's compiled loop, or else the evaluator.
#pragma once

#include <c10/util/ArrayRef.h>
#include <myops/pointwise/cpu/run.h>
#include <myops/pointwise/evaluator/evaluator.h>
#include <myops/runtime/capability.h>

#include <optional>

namespace myops::pointwise::cpu {

template <class T>
class TileFunction {
 public:
  // Null for the evaluator.
  static const Loop* loop_of(Method method) {
    if (method.loops == nullptr) return nullptr;
    return sizeof(T) == sizeof(float) ? &method.loops->for_float : &method.loops->for_double;
  }

  // Counts are multiples of this.
  static int step_of(Method method) {
    return method.loops != nullptr ? loop_of(method)->step : interpreter().step;
  }

  // A call's flows may differ from these only by being native where these are 16-bit or summed.
  TileFunction(Method method, c10::ArrayRef<Flow> flows, int sources, ElementType storage,
               bool interleaves = false) {
    if (const Loop* loop = loop_of(method)) {
      const auto parameters = flows.slice(loop->inputs, loop->arguments - loop->inputs);
      const auto is_narrow = [](Flow f) { return f == Flow::float16 || f == Flow::bfloat16; };
      if (loop->uniform == nullptr || std::ranges::count(parameters, Flow::native) > 0) {
        function_ = loop->general;
      } else {
        function_ = interleaves || std::ranges::any_of(flows, is_narrow) ? loop->uniform_converting
                                                                         : loop->uniform;
      }
      return;
    }
    std::string uniform(sources, false);
    for (int i = 0; i < sources; ++i) uniform[i] = flows[i] == Flow::still ? 1 : 0;
    evaluator_.emplace(method.schedules->for_uniform_sources(uniform), interpreter(), storage);
  }

  void operator()(const Streams& streams, int64_t count) {
    evaluator_ ? (*evaluator_)(streams, count) : function_(streams, count);
  }

 private:
  static const Interpreter& interpreter() {
    const Interpreters& both = PerIsa<Interpreters>::of<void>().current();
    return sizeof(T) == sizeof(float) ? both.for_float : both.for_double;
  }

  Loop::Function function_ = nullptr;
  std::optional<Evaluator<T>> evaluator_;
};

}  // namespace myops::pointwise::cpu
