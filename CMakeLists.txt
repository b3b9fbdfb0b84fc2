cmake_minimum_required(VERSION 3.25)
project(myops VERSION 0.1.0 LANGUAGES CXX)

option(MYOPS_BUILD_PYTHON "Build the Python package's extension module" OFF)
option(MYOPS_BUILD_TESTS "Build the GoogleTest programs and the portable 16-lane kernels" OFF)
option(MYOPS_SHARED_CORE "Build for a wheel, whose parts for each torch share the loops" OFF)
option(MYOPS_WERROR "Treat compiler warnings as errors" OFF)
set(MYOPS_CUDA "" CACHE STRING "0: CPU only. 1: CUDA is required. Empty: CUDA if nvcc is found")

if(MYOPS_SHARED_CORE AND MYOPS_BUILD_TESTS)
  message(FATAL_ERROR "MYOPS_BUILD_TESTS needs MYOPS_SHARED_CORE=OFF.")
endif()
if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The build type" FORCE)
endif()
find_program(MYOPS_CCACHE ccache)
if(PROJECT_IS_TOP_LEVEL AND MYOPS_CCACHE AND NOT DEFINED CMAKE_CXX_COMPILER_LAUNCHER)
  # With a base folder, a second checkout shares the first one's cache.
  set(CMAKE_CXX_COMPILER_LAUNCHER env "CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}" "${MYOPS_CCACHE}")
endif()
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

include(CMakePackageConfigHelpers)
include(cmake/myopsTorch.cmake)
_myops_find_torch()
if(MYOPS_TORCH_VERSION VERSION_LESS 2.10)
  message(FATAL_ERROR "myops needs torch 2.10 or newer, but found ${MYOPS_TORCH_VERSION}.")
endif()
include(cmake/myopsActivations.cmake)
include(cmake/myopsCuda.cmake)

add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-psabi>")
add_compile_options("$<$<COMPILE_LANG_AND_ID:CXX,Clang,AppleClang>:-Wno-undefined-var-template>")
set(CMAKE_COMPILE_WARNING_AS_ERROR ${MYOPS_WERROR})

# The catalogue: one header for each operator. A C++ build may ask for only some.
if(NOT DEFINED MYOPS_OPERATORS OR MYOPS_BUILD_PYTHON)
  file(GLOB MYOPS_FORMULAS CONFIGURE_DEPENDS csrc/activations/*.h)
else()
  list(TRANSFORM MYOPS_OPERATORS REPLACE ".+" "${PROJECT_SOURCE_DIR}/csrc/activations/\\0.h"
       OUTPUT_VARIABLE MYOPS_FORMULAS)
endif()

# Reading torch's headers takes far longer than compiling our code, so the sources that include
# them are compiled in a few groups.
function(add_group group)
  list(TRANSFORM ARGN PREPEND csrc/)
  target_sources(myops PRIVATE ${ARGN})
  set_source_files_properties(${ARGN} PROPERTIES UNITY_GROUP ${group})
endfunction()

add_library(myops SHARED
  csrc/detection/roi_align/cpu.cpp
  csrc/layers/anti_aliased/cpu.cpp
  csrc/layers/stack/cpu.cpp
  csrc/pointwise/cpu/rows.cpp
  csrc/pointwise/cpu/run.cpp
  csrc/pointwise/cpu/sums.cpp
  csrc/pointwise/cpu/tiling.cpp
  csrc/runtime/capability.cpp
  csrc/runtime/parallel.cpp)
set_target_properties(myops PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
set_source_files_properties(csrc/detection/roi_align/cpu.cpp PROPERTIES
  COMPILE_OPTIONS -ffp-contract=off)
add_group(graph
  formula/axes.cpp
  formula/derivative.cpp
  formula/factor.cpp
  formula/gradient_rules.cpp
  formula/graph.cpp
  formula/taylor.cpp
  formula/lineage.cpp
  formula/lower.cpp
  formula/range.cpp
  formula/repair.cpp
  formula/source.cpp
  formula/stages.cpp
  formula/text.cpp
  generator/loops.cpp
  generator/rows.cpp
  pointwise/evaluator/schedule.cpp
  pointwise/execution/formula.cpp
  pointwise/execution/routine.cpp)
add_group(autograd
  pointwise/autograd/evaluate.cpp
  pointwise/autograd/kernels.cpp
  pointwise/autograd/node.cpp
  runtime/destination.cpp
  runtime/tensors.cpp)
add_group(detection
  api/detection.cpp
  detection/linear.cpp
  detection/roi_align/autograd.cpp
  detection/roi_align/operator.cpp
  detection/rpn_inv_normalize/operator.cpp)
add_group(dispatch
  api/invoke.cpp
  pointwise/dispatch/call.cpp
  pointwise/dispatch/composite.cpp
  pointwise/dispatch/kernels.cpp
  pointwise/dispatch/library.cpp
  pointwise/dispatch/registration.cpp
  pointwise/dispatch/user_operators.cpp
  pointwise/schemas/internal.cpp
  pointwise/schemas/operator.cpp)
add_group(execution
  pointwise/cuda/grid.cpp
  pointwise/cuda/partial_sums.cpp
  pointwise/cuda/rows.cpp
  pointwise/cuda/run.cpp
  pointwise/execution/compute.cpp
  pointwise/execution/decompose.cpp
  pointwise/execution/job.cpp
  pointwise/execution/run_stages.cpp
  pointwise/execution/staged.cpp
  runtime/cache.cpp
  runtime/cuda/kernel.cpp
  runtime/cuda/nvrtc.cpp)
add_group(layers
  api/layers.cpp
  layers/activated_linear/layer.cpp
  layers/anti_aliased/layer.cpp
  layers/autograd.cpp
  layers/taylor/layer.cpp
  layers/layer.cpp
  layers/library.cpp
  layers/packed/layer.cpp
  layers/stack/call.cpp
  layers/stack/operator.cpp)
add_library(myops::myops ALIAS myops)

if(MYOPS_BUILD_TESTS AND "avx2" IN_LIST MYOPS_ISAS)
  set_target_properties(myops PROPERTIES MYOPS_EXTRA_ISAS "portable16;gpu_arithmetic")
  set_source_files_properties(
    csrc/pointwise/cpu/rows.cpp csrc/pointwise/cpu/run.cpp csrc/runtime/capability.cpp
    csrc/detection/roi_align/cpu.cpp csrc/layers/anti_aliased/cpu.cpp csrc/layers/stack/cpu.cpp
    "${PROJECT_BINARY_DIR}/myops_sources/myops_definitions.cpp"
    "${PROJECT_BINARY_DIR}/myops_sources/rpn_definitions.cpp"
    PROPERTIES COMPILE_DEFINITIONS MYOPS_WITH_TEST_ISAS)
endif()

# Sources include one another as <myops/...>, the name that csrc has once it is installed.
file(MAKE_DIRECTORY "${PROJECT_BINARY_DIR}/include")
file(CREATE_LINK "${PROJECT_SOURCE_DIR}/csrc" "${PROJECT_BINARY_DIR}/include/myops" SYMBOLIC)
target_include_directories(myops PUBLIC
  "$<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include;${PROJECT_BINARY_DIR}/generated>"
  "$<INSTALL_INTERFACE:include>")

# The loops and the CUDA code see no torch. So when a wheel's build folder is configured for one
# release after another, they are compiled once. `part` is where the rest is installed.
set(core myops)
set(part "")
set(torch_of_build "${MYOPS_TORCH_ROOT}")
set(libraries "${MYOPS_ORIGIN}/../../torch/lib;${MYOPS_TORCH_ROOT}/lib")
if(MYOPS_SHARED_CORE)
  set(core myops_core)
  set(part "torch-${MYOPS_TORCH_VERSION}/")
  set(torch_of_build "")  # It came without its dependencies, so no program can link it.
  set(libraries "${MYOPS_ORIGIN}/../../lib;${MYOPS_ORIGIN}/../../../torch/lib")
  add_library(myops_core SHARED)
  target_include_directories(myops_core PRIVATE "${PROJECT_BINARY_DIR}/include")
  target_link_libraries(myops PRIVATE myops_core)
  install(TARGETS myops_core EXPORT myopsTargets LIBRARY DESTINATION lib)
endif()

_myops_add_for_each_isa(${core} staging "#include <myops/pointwise/cpu/staging_kernels.h>")
_myops_add_for_each_isa(${core} roi_align "#include <myops/detection/roi_align/cpu_kernels.h>")
_myops_add_for_each_isa(${core} resampling "#include <myops/layers/anti_aliased/cpu_kernels.h>")
_myops_add_for_each_isa(${core} products "#include <myops/layers/stack/product_kernels.h>")
_myops_add_for_each_isa(${core} interpreter
  "#include <myops/pointwise/evaluator/interpreter_loops.h>")
_myops_add_formulas(${core} myops ${MYOPS_HAS_CUDA} ACCESSOR catalogue_definitions
  INTERFACE "${PROJECT_BINARY_DIR}/generated/myops/operators" HEADERS ${MYOPS_FORMULAS})
_myops_add_formulas(${core} rpn ${MYOPS_HAS_CUDA} ACCESSOR rpn_definitions
  HEADERS csrc/detection/rpn_inv_normalize/formula.h)
target_link_libraries(myops PRIVATE myops::torch_cpu ${CMAKE_DL_LIBS} INTERFACE myops::torch)
foreach(library IN ITEMS myops ${core})
  target_link_options(${library} PRIVATE ${MYOPS_LINK_FLAGS} $<$<PLATFORM_ID:Linux>:-Wl,--no-undefined>)
endforeach()
target_compile_features(myops PUBLIC cxx_std_20)
target_compile_definitions(myops PRIVATE $<$<BOOL:${MYOPS_HAS_CUDA}>:MYOPS_WITH_CUDA>)
_myops_keep_linked(myops)
set_target_properties(myops PROPERTIES
  MYOPS_HAS_CUDA ${MYOPS_HAS_CUDA}
  EXPORT_PROPERTIES MYOPS_HAS_CUDA
  CXX_VISIBILITY_PRESET hidden
  VISIBILITY_INLINES_HIDDEN ON
  SUFFIX .so  # On macOS too, so that all callers name one file.
  INSTALL_RPATH "${libraries}")

# NVRTC compiles kernels from a copy of the bodies' headers that lies in the library.
file(GLOB_RECURSE headers CONFIGURE_DEPENDS csrc/*.h csrc/*.cuh)
set(copy "${PROJECT_BINARY_DIR}/myops_sources/device_headers.inc")
add_custom_command(OUTPUT "${copy}.stamp" BYPRODUCTS "${copy}" VERBATIM
  COMMAND "${CMAKE_COMMAND}" "-DFOLDER=${PROJECT_SOURCE_DIR}/csrc" "-DFLAGS=${MYOPS_CUDA_FLAGS}"
          "-DOUTPUT=${copy}" -P "${PROJECT_SOURCE_DIR}/cmake/myopsEmbedHeaders.cmake"
  COMMAND "${CMAKE_COMMAND}" -E touch "${copy}.stamp"
  DEPENDS ${headers} cmake/myopsEmbedHeaders.cmake COMMENT "Copying the CUDA bodies' headers")
target_sources(myops PRIVATE "${copy}.stamp")
target_include_directories(myops SYSTEM PRIVATE "${PROJECT_BINARY_DIR}/myops_sources")

set(package ${part}lib/cmake/myops)
configure_package_config_file(cmake/myopsConfig.cmake.in myopsConfig.cmake
                              INSTALL_DESTINATION ${package})
write_basic_package_version_file(myopsConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(TARGETS myops EXPORT myopsTargets LIBRARY DESTINATION ${part}lib)
install(EXPORT myopsTargets NAMESPACE myops:: DESTINATION ${package})
install(DIRECTORY csrc/ "${PROJECT_BINARY_DIR}/generated/myops/" DESTINATION include/myops
        FILES_MATCHING PATTERN "*.h" PATTERN "*.cuh"
        REGEX "/csrc/(python|detection|layers|pointwise/(autograd|dispatch|execution|schemas))$" EXCLUDE)
# Users' builds compile the generator for their own host.
install(DIRECTORY csrc/formula csrc/generator DESTINATION include/myops FILES_MATCHING PATTERN "*.cpp")
install(FILES
  "${PROJECT_BINARY_DIR}/myopsConfig.cmake" "${PROJECT_BINARY_DIR}/myopsConfigVersion.cmake"
  cmake/myopsActivations.cmake cmake/myopsEmbedBytes.cmake cmake/myopsKernels.cmake cmake/myopsListStructs.cmake
  cmake/myopsPlatform.cmake cmake/myopsTorch.cmake cmake/myopsWriteSources.cmake cmake/definitions.cpp.in cmake/operator.h.in
  DESTINATION ${package})

if(MYOPS_BUILD_PYTHON)
  add_subdirectory(csrc/python)
endif()
if(MYOPS_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
endif()
