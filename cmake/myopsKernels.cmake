# How kernels are compiled. The catalogue, users' CMake projects and myops.define all use this.

# Contraction would make bits depend on how a loop was unrolled. Kernels are optimised in every
# configuration, since they rely on inlining to keep instruction sets apart.
set(_myops_flags -O2 -g0 -ffp-contract=off -fno-fast-math -fno-math-errno -Wno-psabi)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  # By default GCC keeps a struct of several registers in memory, which can triple a loop's time.
  list(APPEND _myops_flags --param=sra-max-scalarization-size-Ospeed=16384)
endif()
set(MYOPS_KERNEL_FLAGS ${_myops_flags} CACHE INTERNAL "")
set(MYOPS_CUDA_FLAGS -fmad=false CACHE INTERNAL "")
# The names that torch takes in TORCH_CUDA_ARCH_LIST. A name comes before any that it begins with.
set(MYOPS_CUDA_ARCH_NAMES
    Kepler+Tesla=3.7 Kepler=3.5+PTX Maxwell+Tegra=5.3 Maxwell=5.0,5.2+PTX Pascal=6.0,6.1+PTX
    Volta+Tegra=7.2 Volta=7.0+PTX Turing=7.5+PTX Ampere+Tegra=8.7 Ampere=8.0,8.6+PTX Ada=8.9+PTX
    Hopper=9.0+PTX Blackwell+Tegra=11.0 Blackwell=10.0,10.3,12.0,12.1+PTX
    Rubin=10.7+PTX CACHE INTERNAL "")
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
