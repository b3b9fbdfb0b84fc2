set(MYOPS_GOOGLETEST "${PROJECT_SOURCE_DIR}/build/googletest" CACHE PATH "GoogleTest's sources")
if(EXISTS "${MYOPS_GOOGLETEST}/googletest/src/gtest-all.cc")
  set(sources "${MYOPS_GOOGLETEST}/googletest")
  add_library(googletest STATIC "${sources}/src/gtest-all.cc" "${sources}/src/gtest_main.cc")
  target_include_directories(googletest SYSTEM PUBLIC "${sources}/include" PRIVATE "${sources}")
  target_compile_options(googletest PRIVATE -w -O0)
  add_library(GTest::gtest_main ALIAS googletest)
else()
  find_package(GTest REQUIRED)
endif()

# In <myops_table.h>, MYOPS_FOR_EACH_OPERATOR(X) calls X(name, Class), except for the norms.
include_directories("${PROJECT_BINARY_DIR}/myops_sources" "${CMAKE_CURRENT_SOURCE_DIR}")

# The tests themselves are not optimised, which halves their build time.
function(add_gtest name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE myops GTest::gtest_main)
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON)
  target_compile_options(${name} PRIVATE -O0)
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1)
endfunction()

add_gtest(api_test api_test.cpp functions_test.cpp layers_test.cpp norms_test.cpp stored_test.cpp)
target_compile_definitions(api_test PRIVATE MYOPS_STORED="${PROJECT_SOURCE_DIR}/tests/stored")

# For host_launcher.h. The arguments are more flags for the kernels that it compiles.
function(launch_on_host name)
  list(JOIN ARGN " " flags)
  target_compile_definitions(${name} PRIVATE "MYOPS_COMPILE=\"'${CMAKE_CXX_COMPILER}' -std=c++20 \
-shared -fPIC ${flags} '-I${PROJECT_BINARY_DIR}/include' '-I${CMAKE_CURRENT_SOURCE_DIR}'\"")
  target_link_libraries(${name} PRIVATE ${CMAKE_DL_LIBS})
  set_target_properties(${name} PROPERTIES ENABLE_EXPORTS ON)
endfunction()

add_gtest(nvrtc_test nvrtc_test.cpp)
launch_on_host(nvrtc_test)
target_compile_definitions(nvrtc_test PRIVATE MYOPS_TORCH_ROOT="${MYOPS_TORCH_ROOT}")
set_tests_properties(nvrtc_test PROPERTIES ENVIRONMENT "MYOPS_CACHE_DIR=${PROJECT_SOURCE_DIR}/build/formulas")

# The CUDA bodies and the CPU roi_align run here under sanitizers, so no stray access goes unseen.
set(kernels "${CMAKE_CURRENT_BINARY_DIR}/kernels_on_host.cpp")
list(TRANSFORM MYOPS_FORMULAS REPLACE ".*/(.*)\\.h" "#include <\\1.cu>\n" OUTPUT_VARIABLE includes)
string(JOIN "" includes ${includes})
file(CONFIGURE OUTPUT "${kernels}" CONTENT "#include <on_host.h>\n${includes}")
set_source_files_properties("${kernels}" PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
add_gtest(sanitized_test cuda_on_host_test.cpp roi_align_test.cpp "${kernels}"
          "${PROJECT_SOURCE_DIR}/csrc/detection/roi_align/cpu.cpp"
          "${PROJECT_SOURCE_DIR}/csrc/runtime/parallel.cpp")
block()
  # These checks would keep every register's worth in memory, and take minutes to compile.
  set(MYOPS_EXTRA_KERNEL_FLAGS -fno-sanitize-address-use-after-scope
      -fno-sanitize=null,alignment,object-size,pointer-overflow)
  _myops_add_for_each_isa(sanitized_test roi_align
                          "#include <myops/detection/roi_align/cpu_kernels.h>")
endblock()
set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize=vptr
               -fno-sanitize-recover=all)
target_compile_options(sanitized_test PRIVATE ${sanitizers} -ffp-contract=off)
target_link_options(sanitized_test PRIVATE ${sanitizers})
launch_on_host(sanitized_test ${sanitizers})
# torch keeps its registries until the process ends.
set_tests_properties(sanitized_test PROPERTIES ENVIRONMENT ASAN_OPTIONS=detect_leaks=0)

# The parser reads users' files. This has its own copy of it, and of all that a graph then meets.
file(GLOB graph_sources CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/csrc/formula/*.cpp")
list(APPEND graph_sources "${PROJECT_SOURCE_DIR}/csrc/pointwise/evaluator/schedule.cpp")
add_gtest(fuzz_test fuzz_test.cpp ${graph_sources})
target_compile_options(fuzz_test PRIVATE ${sanitizers} -D_GLIBCXX_ASSERTIONS)
target_link_options(fuzz_test PRIVATE ${sanitizers})
set_tests_properties(fuzz_test PROPERTIES ENVIRONMENT ASAN_OPTIONS=detect_leaks=0)

add_library(primitive_kernels STATIC)
target_link_libraries(primitive_kernels PUBLIC myops)
get_target_property(extra myops MYOPS_EXTRA_ISAS)
if(extra)
  set_target_properties(primitive_kernels PROPERTIES MYOPS_EXTRA_ISAS "${extra}")
  target_compile_definitions(primitive_kernels PUBLIC MYOPS_WITH_TEST_ISAS)
endif()
_myops_add_for_each_isa(primitive_kernels primitives "#include <primitive_kernels.h>")

add_gtest(primitives_test primitives_test.cpp)
target_link_libraries(primitives_test PRIVATE primitive_kernels)
add_executable(sweep_primitives sweep_primitives.cpp)
target_link_libraries(sweep_primitives PRIVATE primitive_kernels)
