find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)

Python_add_library(_C MODULE WITH_SOABI formula.cpp module.cpp saved.cpp wanted.cpp)
target_link_libraries(_C PRIVATE myops
  "${MYOPS_TORCH_ROOT}/lib/libtorch_python${CMAKE_SHARED_LIBRARY_SUFFIX}")
set_target_properties(_C PROPERTIES UNITY_BUILD ON CXX_VISIBILITY_PRESET hidden
                      INSTALL_RPATH "${MYOPS_ORIGIN}/lib")

# Some builds of torch bring their own pybind11, and the others name the one they were built with.
if(NOT EXISTS "${MYOPS_TORCH_ROOT}/include/pybind11")
  execute_process(COMMAND "${Python_EXECUTABLE}" -c "import pybind11; print(pybind11.get_include())"
                  OUTPUT_VARIABLE pybind11_include OUTPUT_STRIP_TRAILING_WHITESPACE
                  COMMAND_ERROR_IS_FATAL ANY)
  target_include_directories(_C SYSTEM PRIVATE "${pybind11_include}")
endif()

# What Python must know before it loads the library, and what myops.define compiles with.
set(cuda_version "")
set(nvcc "")
if(MYOPS_HAS_CUDA)
  set(cuda_version "${CMAKE_CUDA_COMPILER_VERSION}")
  _myops_nvcc_command()
endif()
set(isa_flags "")
foreach(isa IN LISTS MYOPS_ISAS)
  string(APPEND isa_flags ", \"${isa}\": \"${MYOPS_ISA_FLAGS_${isa}}\"")
endforeach()
string(SUBSTRING "${isa_flags}" 2 -1 isa_flags)
configure_file("${PROJECT_SOURCE_DIR}/cmake/build.json.in" _build.json @ONLY)

# The catalogue's functions and modules are written out, so that editors and mypy see them.
set(facts "${PROJECT_BINARY_DIR}/${core}_sources/myops_facts.json")
set(writer "${PROJECT_SOURCE_DIR}/python/myops/_source.py")
set(catalogue "${CMAKE_CURRENT_BINARY_DIR}/functional.py" "${CMAKE_CURRENT_BINARY_DIR}/_catalogue.py")
add_custom_command(OUTPUT ${catalogue} VERBATIM DEPENDS myops "${facts}" "${writer}"
  COMMAND "${Python_EXECUTABLE}" -I "${writer}" "${facts}" "${CMAKE_CURRENT_BINARY_DIR}")
target_sources(_C PRIVATE ${catalogue})

if(POLICY CMP0177)
  cmake_policy(SET CMP0177 NEW) # "./" is ".".
endif()
install(FILES ${catalogue} DESTINATION .)
install(TARGETS _C LIBRARY DESTINATION ./${part})
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/_build.json" DESTINATION ./${part})
