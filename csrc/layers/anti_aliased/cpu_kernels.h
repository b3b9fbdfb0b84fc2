// The Resamplings table, compiled once for each instruction set.
#pragma once

#include <myops/layers/anti_aliased/cpu.h>
#include <myops/runtime/capability.h>

namespace myops::inline MYOPS_ISA::resampling {
namespace {

using layers::anti_aliased::kTaps;
using layers::anti_aliased::Phases;
using math::Native;

template <class T>
void up(const T* window, const T* given_taps, int64_t count, Phases<T*> phases) {
  Native<T> taps[kTaps];
  MYOPS_UNROLL
  for (int k = 0; k < kTaps; ++k) taps[k] = given_taps[k];
  for (int64_t s = 0; s < count; s += Native<T>::kLanes) {
    const auto [odd, even] = layers::anti_aliased::upsample(window + s, taps);
    odd.store(phases.odd + s);
    even.store(phases.even + s);
  }
}

template <class T>
void down(Phases<T*> phases, const T* given_taps, int64_t count, T* signal) {
  Native<T> taps[kTaps];
  MYOPS_UNROLL
  for (int k = 0; k < kTaps; ++k) taps[k] = given_taps[k];
  for (int64_t t = 0; t < count; t += Native<T>::kLanes) {
    downsample(Phases<T*>{phases.odd + t, phases.even + t}, taps).store(signal + t);
  }
}

}  // namespace
}  // namespace myops::inline MYOPS_ISA::resampling

template <>
MYOPS_API constinit const myops::layers::anti_aliased::Resamplings myops::IsaTable<
    myops::layers::anti_aliased::Resamplings, void, myops::Isa::MYOPS_ISA>::table = {
    {resampling::up<float>, resampling::down<float>},
    {resampling::up<double>, resampling::down<double>},
};
