// What one CUDA thread does in the most common call: dense, aligned tensors of one type, and one
// value for each parameter. With no offsets, types or tails to work out, it takes far fewer
// instructions and registers than the general body, and all its loads are in flight at once.
#pragma once

#include <myops/pointwise/cuda/body.h>

namespace myops::pointwise::cuda {

template <class Program, class Stored>
struct DenseBody {
  static constexpr int kPack = 16 / sizeof(Stored);
  static constexpr int kSources = Program::kSources;
  static constexpr int kOperands = kSources + Program::kResults;
  using V = math::Repeated<math::Vec<float, 1>, kPack>;
  using Pack = Words<Stored, kPack>;
  using Arguments = Launch<kOperands>;

  static bool serves(const Plan& plan) {
    if (plan.sizes[0] != plan.element_count() || plan.sizes[0] % kPack != 0) return false;
    for (int i = 0; i < kOperands; ++i) {
      const Operand& operand = plan.operands[i];
      const bool streams = operand.data != nullptr && operand.type == plan.storage &&
                           Pack::fit(static_cast<Stored*>(operand.data), operand.strides[0], kPack);
      if (Program::is_parameter(i) ? operand.strides[0] != 0 : !streams) return false;
    }
    return true;
  }

  MYOPS_INLINE static void run(const Arguments& launch, int64_t block, int thread_in_block) {
    const int64_t thread = block * kThreadsPerBlock + thread_in_block;
    if (thread >= launch.grid.columns) return;
    Pack packs[kSources];
    MYOPS_UNROLL
    for (int i = 0; i < kSources; ++i) {
      if (Program::is_parameter(i)) continue;
      packs[i] = static_cast<const Pack*>(launch.operands[i].data)[thread];
    }
    V in[kSources];
    MYOPS_UNROLL
    for (int i = 0; i < kSources; ++i) {
      in[i] = Program::is_parameter(i) ? V(only_value(launch.operands[i])) : unpack<V>(packs[i]);
    }
    V out[Program::kResults];
    compute<Program>(in, out);
    MYOPS_UNROLL
    for (int r = 0; r < Program::kResults; ++r) {
      static_cast<Pack*>(launch.operands[kSources + r].data)[thread] = pack<Stored>(out[r]);
    }
  }

 private:
  MYOPS_INLINE static float only_value(const Operand& parameter) {
    if (parameter.data == nullptr) return static_cast<float>(parameter.number);
    if (parameter.type == ElementType::float32) return *static_cast<const float*>(parameter.data);
    return math::load_widened<1>(static_cast<const Stored*>(parameter.data)).lanes;
  }
};

}  // namespace myops::pointwise::cuda
