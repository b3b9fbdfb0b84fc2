// Lists the tables of a formula's compiled routines, for its Definition.
#pragma once

#include <myops/pointwise/definition.h>
#include <myops/pointwise/routine_code.h>

#include <array>

namespace myops::pointwise {

template <class Routine>
constexpr CompiledRoutine describe() {
  CompiledRoutine routine{Routine::kLineage, Routine::kOfSlope, Routine::ForFloat32::kSources,
                          PerIsa<cpu::Loops>::of<Routine>(), nullptr};
#ifdef MYOPS_WITH_CUDA
  routine.cuda = &cuda::LaunchersOf<Routine>::table;
#endif
  return routine;
}

template <class... Routines>
constexpr auto describe_all(RoutineList<Routines...> /*all*/) {
  return std::array<CompiledRoutine, sizeof...(Routines)>{describe<Routines>()...};
}

template <class List>
inline constexpr auto kCompiled = describe_all(List{});

}  // namespace myops::pointwise
