# How kernels are compiled. The catalogue, users' CMake projects and myops.define all use this.

# Contraction would make bits depend on how a loop was unrolled. Kernels are optimised in every
# configuration, since they rely on inlining to keep instruction sets apart.
set(_myops_flags -O2 -g0 -ffp-contract=off -fno-fast-math -fno-math-errno -Wno-psabi)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  # By default GCC keeps a struct of several registers in memory, which can triple a loop's time.
  list(APPEND _myops_flags --param=sra-max-scalarization-size-Ospeed=16384)
endif()
set(MYOPS_KERNEL_FLAGS ${_myops_flags} CACHE INTERNAL "")
# For nvcc and for NVRTC.
set(MYOPS_CUDA_FLAGS --std=c++20 --fmad=false --pre-include=myops/runtime/cuda/launch.cuh
    CACHE INTERNAL "")
set(MYOPS_ISA_FLAGS_baseline "" CACHE INTERNAL "")
set(MYOPS_ISA_FLAGS_avx2 -mavx2 -mfma -mf16c CACHE INTERNAL "")
set(MYOPS_ISA_FLAGS_avx512 ${MYOPS_ISA_FLAGS_avx2} -mavx512f -mavx512dq -mavx512bw -mavx512vl
    CACHE INTERNAL "")
set(MYOPS_ISA_FLAGS_portable16 ${MYOPS_ISA_FLAGS_avx2} -O1 -DMYOPS_REGISTER_BYTES=64
    CACHE INTERNAL "")
set(MYOPS_ISA_FLAGS_gpu_arithmetic ${MYOPS_ISA_FLAGS_avx2} -O1 -DMYOPS_GPU_ARITHMETIC
    CACHE INTERNAL "")
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(MYOPS_ISAS baseline avx2 avx512 CACHE INTERNAL "")
else()
  set(MYOPS_ISAS baseline CACHE INTERNAL "")
endif()

# Compiles `code` into `target` once for each instruction set.
function(_myops_add_for_each_isa target stem code)
  get_target_property(extra ${target} MYOPS_EXTRA_ISAS)
  if(NOT extra)
    set(extra "")
  endif()
  foreach(isa IN LISTS MYOPS_ISAS extra)
    set(source "${CMAKE_CURRENT_BINARY_DIR}/${target}_sources/${stem}.${isa}.cpp")
    file(CONFIGURE OUTPUT "${source}" CONTENT "#define MYOPS_ISA @isa@\n@code@\n" @ONLY)
    set_source_files_properties("${source}" PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
      COMPILE_OPTIONS "${MYOPS_KERNEL_FLAGS};${MYOPS_ISA_FLAGS_${isa}};${MYOPS_EXTRA_KERNEL_FLAGS}")
    target_sources(${target} PRIVATE "${source}")
  endforeach()
endfunction()

# Sets `nvcc` to the command that makes a fatbin, for the cards of CMAKE_CUDA_ARCHITECTURES.
function(_myops_nvcc_command)
  separate_arguments(given NATIVE_COMMAND "${CMAKE_CUDA_FLAGS}")
  set(nvcc "${CMAKE_CUDA_COMPILER}" --fatbin -Xfatbin=-compress-all ${given} ${MYOPS_CUDA_FLAGS})
  if(CMAKE_CUDA_HOST_COMPILER)
    list(APPEND nvcc -ccbin "${CMAKE_CUDA_HOST_COMPILER}")
  endif()
  foreach(card IN LISTS CMAKE_CUDA_ARCHITECTURES)
    if(card MATCHES "^([0-9]+[af]?)(-real|-virtual)?$")
      set(source "-gencode=arch=compute_${CMAKE_MATCH_1}")
      if(NOT "${CMAKE_MATCH_2}" STREQUAL -virtual)
        list(APPEND nvcc "${source},code=sm_${CMAKE_MATCH_1}")
      endif()
      if(NOT "${CMAKE_MATCH_2}" STREQUAL -real)
        list(APPEND nvcc "${source},code=compute_${CMAKE_MATCH_1}")
      endif()
    elseif(card)  # "native" or "all"
      list(APPEND nvcc -arch=${card})
    endif()
  endforeach()
  set(nvcc "${nvcc}" PARENT_SCOPE)
endfunction()
