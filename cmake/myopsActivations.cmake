# myops_add_activations(<target> [NAMESPACE <name>] FORMULAS <header>...)
#
# Makes the shared library <target>, with one operator for each formula header. The namespace
# defaults to the target's name. A program that links the target includes <NAMESPACE/NAMESPACE.h>
# for the functions and modules. CUDA kernels are built if the project has enabled the CUDA
# language and myops was built with CUDA.

include("${CMAKE_CURRENT_LIST_DIR}/myopsFormula.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/myopsKernels.cmake")

# Writes the C++ interface of the formulas in ARGN into `folder`.
function(_myops_add_interface library folder)
  set(umbrella "#pragma once\n\n")
  foreach(header IN LISTS ARGN)
    get_filename_component(header "${header}" ABSOLUTE)
    _myops_read_formula("${header}")
    _myops_write_interface("${folder}/${name}_operator.h")
    string(APPEND umbrella "#include \"${name}_operator.h\"\n")
  endforeach()
  file(CONFIGURE OUTPUT "${folder}/${library}.h" CONTENT "@umbrella@" @ONLY)
endfunction()

# Adds the kernels of the formulas in ARGN to `target`. Their definitions are returned by a function
# named `accessor` or, if that is empty, registered in `library` when the target is loaded.
function(_myops_add_kernels target library accessor with_cuda)
  set(sources "${CMAKE_CURRENT_BINARY_DIR}/${target}_sources")
  set(includes "")
  set(definitions "")
  foreach(header IN LISTS ARGN)
    get_filename_component(header "${header}" ABSOLUTE)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${header}")
    _myops_read_formula("${header}")
    set(include "#include \"${header}\"\n")
    _myops_add_for_each_isa(${target} ${name}
      "${include}#include <myops/pointwise/cpu/loop.h>\nMYOPS_DEFINE_CPU_KERNELS(${struct});")
    if(with_cuda)
      file(CONFIGURE OUTPUT "${sources}/${name}.cu" @ONLY CONTENT
        "@include@#include <myops/pointwise/cuda/kernel.cuh>\nMYOPS_DEFINE_CUDA_KERNELS(@struct@);\n")
      set_source_files_properties("${sources}/${name}.cu" PROPERTIES
        COMPILE_OPTIONS "${MYOPS_CUDA_FLAGS}")
      target_sources(${target} PRIVATE "${sources}/${name}.cu")
    endif()

    string(SHA256 version "${text}")
    string(SUBSTRING "${version}" 0 12 version)
    string(APPEND includes "${include}")
    string(APPEND definitions "    myops::pointwise::describe<${struct}>(\"${version}\"),\n")
  endforeach()

  set(internal 0)
  if(accessor)
    set(internal 1)
  endif()
  string(MAKE_C_IDENTIFIER "${target}" target_id)
  configure_file("${CMAKE_CURRENT_FUNCTION_LIST_DIR}/definitions.cpp.in"
                 "${sources}/${library}_definitions.cpp" @ONLY)
  target_sources(${target} PRIVATE "${sources}/${library}_definitions.cpp")
  target_compile_features(${target} PUBLIC cxx_std_20)
  set_target_properties(${target} PROPERTIES
    CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON CXX_SCAN_FOR_MODULES OFF)
  if(with_cuda)
    target_compile_definitions(${target} PRIVATE MYOPS_WITH_CUDA)
    set_target_properties(${target} PROPERTIES
      CUDA_STANDARD 20 CUDA_VISIBILITY_PRESET hidden CUDA_RUNTIME_LIBRARY Shared)
  endif()
endfunction()

# A program may reach a library only through TorchScript, and --as-needed would then drop it.
function(_myops_keep_linked target)
  set(file "$<TARGET_LINKER_FILE:$<TARGET_NAME:${target}>>")
  target_link_options(${target} INTERFACE
    "SHELL:-Wl,--push-state,--no-as-needed \"${file}\" -Wl,--pop-state")
endfunction()

function(myops_add_activations target)
  cmake_parse_arguments(PARSE_ARGV 1 given "" NAMESPACE FORMULAS)
  if(NOT given_NAMESPACE)
    set(given_NAMESPACE ${target})
  endif()
  if(NOT given_FORMULAS OR given_UNPARSED_ARGUMENTS
     OR NOT given_NAMESPACE MATCHES "^[A-Za-z_][A-Za-z_0-9]*$")
    message(FATAL_ERROR
      "Usage: myops_add_activations(<target> [NAMESPACE <identifier>] FORMULAS <header>...)")
  endif()
  get_target_property(with_cuda myops::myops MYOPS_HAS_CUDA)
  if(NOT CMAKE_CUDA_COMPILER_LOADED)
    set(with_cuda OFF)
  endif()
  set(include "${CMAKE_CURRENT_BINARY_DIR}/${target}_include")
  add_library(${target} SHARED)
  _myops_add_interface(${given_NAMESPACE} "${include}/${given_NAMESPACE}" ${given_FORMULAS})
  _myops_add_kernels(${target} ${given_NAMESPACE} "" ${with_cuda} ${given_FORMULAS})
  target_include_directories(${target} PUBLIC "$<BUILD_INTERFACE:${include}>")
  # A mistake in a formula would otherwise be reported once for each of its number types.
  target_compile_options(${target} PRIVATE
    "$<$<COMPILE_LANGUAGE:CXX>:-Wfatal-errors;-ftemplate-backtrace-limit=2>")
  target_link_libraries(${target} PUBLIC myops::myops)
  _myops_keep_linked(${target})
endfunction()
