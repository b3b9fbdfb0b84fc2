# myops_add_activations(<target> [NAMESPACE <name>] FORMULAS <header>...)
#
# Makes the shared library <target>, with one operator for each formula in the headers. The namespace
# defaults to the target's name. A program that links the target includes <NAMESPACE/NAMESPACE.h>
# for the functions and modules. CUDA kernels are prebuilt if the project has enabled the CUDA
# language, and are otherwise compiled at first use.

include("${CMAKE_CURRENT_LIST_DIR}/myopsKernels.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/myopsPlatform.cmake")

# Makes `reader` see the formulas as `target` does. Options such as -march and -fsanitize are for the
# target's own code.
function(_myops_read_as reader target)
  target_include_directories(${reader} PRIVATE "$<TARGET_PROPERTY:${target},INCLUDE_DIRECTORIES>")
  target_compile_definitions(${reader} PRIVATE "$<TARGET_PROPERTY:${target},COMPILE_DEFINITIONS>")
  target_compile_options(${reader} PRIVATE
    "$<FILTER:$<TARGET_PROPERTY:${target},COMPILE_OPTIONS>,EXCLUDE,^-(m|f|-coverage|pg)>"
    -w -fno-lto -O0 ${ARGN})
  target_compile_features(${reader} PRIVATE cxx_std_20)
  set_target_properties(${reader} PROPERTIES UNITY_BUILD OFF CXX_SCAN_FOR_MODULES OFF
    COMPILE_WARNING_AS_ERROR OFF INTERPROCEDURAL_OPTIMIZATION OFF EXPORT_COMPILE_COMMANDS OFF
    CXX_CLANG_TIDY "")
endfunction()

# Builds the generator, with the `source` that reads the formulas, for this machine. Sets `program`.
function(_myops_add_generator name target source)
  set(main "${CMAKE_BINARY_DIR}/myops_generator.cpp")
  file(CONFIGURE OUTPUT "${main}" CONTENT "#include <myops/generator/main.cpp>\n")
  if(CMAKE_CROSSCOMPILING)
    find_program(MYOPS_HOST_CXX NAMES c++ g++ clang++ REQUIRED NO_CMAKE_FIND_ROOT_PATH
                 DOC "A C++20 compiler for the machine that builds")
    set(path "${CMAKE_CURRENT_BINARY_DIR}/${name}")
    add_custom_command(OUTPUT "${path}" VERBATIM COMMAND_EXPAND_LISTS
      COMMAND "${MYOPS_HOST_CXX}" -std=c++20 -w -MD -MF "${path}.d" -o "${path}"
              -include "${main}" "${source}"
              "-I$<JOIN:$<TARGET_PROPERTY:${target},INCLUDE_DIRECTORIES>,;-I>"
              "-D$<JOIN:MYOPS_ON_HOST$<SEMICOLON>$<TARGET_PROPERTY:${target},COMPILE_DEFINITIONS>,;-D>"
      DEPENDS "${source}" DEPFILE "${path}.d" COMMENT "Building ${name} for this machine")
    set(program "${path}" PARENT_SCOPE)
    return()
  endif()
  if(NOT TARGET ${target}_generator)
    add_library(${target}_generator OBJECT EXCLUDE_FROM_ALL "${main}")
    _myops_read_as(${target}_generator ${target})
  endif()
  add_executable(${name} EXCLUDE_FROM_ALL "${source}" $<TARGET_OBJECTS:${target}_generator>)
  _myops_read_as(${name} ${target})
  set(program ${name} PARENT_SCOPE)
endfunction()

# Compiles <stem>.cu into <stem>.fatbin.inc, which the definitions of `library` include.
function(_myops_add_fatbin target library stem)
  _myops_nvcc_command()
  get_filename_component(name "${stem}" NAME)
  get_filename_component(folder "${stem}" DIRECTORY)
  if(NOT CMAKE_GENERATOR MATCHES Ninja)  # Make has no rule for a by-product.
    set(stamp "${folder}/${library}.stamp")
  endif()
  add_custom_command(OUTPUT "${stem}.fatbin.inc" VERBATIM COMMAND_EXPAND_LISTS
    COMMAND ${nvcc} "-I$<JOIN:$<TARGET_PROPERTY:${target},INCLUDE_DIRECTORIES>,;-I>" "${stem}.cu"
            -o "${stem}.fatbin" -MD -MF "${stem}.fatbin.d" -MT "${stem}.fatbin.inc"
    COMMAND "${CMAKE_COMMAND}" "-DINPUT=${stem}.fatbin"
            -P "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/myopsEmbedBytes.cmake"
    DEPENDS "${stem}.cu" ${stamp}
    DEPFILE "${stem}.fatbin.d" COMMENT "Building the CUDA kernels of ${name}")
  target_sources(${target} PRIVATE "${stem}.fatbin.inc")
endfunction()

# Adds the formulas in the HEADERS to `target`, and writes their C++ interface into the folder
# INTERFACE, if one is given. Their definitions are returned by a function named ACCESSOR or, if
# there is none, registered in `library` when the target is loaded.
#
# During the build, the compiler preprocesses each header, and myopsListStructs.cmake lists their
# structs. The generator runs those and writes their loops, and myopsWriteSources.cmake the rest.
function(_myops_add_formulas target library with_cuda)
  cmake_parse_arguments(PARSE_ARGV 3 given "" "ACCESSOR;INTERFACE" HEADERS)
  set(sources "${CMAKE_CURRENT_BINARY_DIR}/${target}_sources")
  set(scripts "${CMAKE_CURRENT_FUNCTION_LIST_DIR}")
  set(headers "")
  set(stems "")
  set(texts "")
  set(written "${sources}/${library}_definitions.cpp" "${sources}/${library}_table.h"
      "${sources}/${library}_definitions.h" "${sources}/${library}_facts.json")
  if(given_INTERFACE)
    list(APPEND written "${given_INTERFACE}/${library}.h")
  endif()
  foreach(header IN LISTS given_HEADERS)
    get_filename_component(header "${header}" ABSOLUTE)
    get_filename_component(stem "${header}" NAME_WE)
    string(MAKE_C_IDENTIFIER "${stem}" stem)
    while(stem IN_LIST stems)
      string(APPEND stem _)
    endwhile()
    list(APPEND headers "${header}")
    list(APPEND stems ${stem})
    list(APPEND texts "${sources}/${stem}.text.cpp")
    list(APPEND written "${sources}/${stem}.loops.h" "${sources}/${stem}.cu")
    file(CONFIGURE OUTPUT "${sources}/${stem}.text.cpp" @ONLY CONTENT
      "#include <myops/formula/formula.h>\nmyops_header_begins;\n#include \"@header@\"\n")

    set(include "#include \"${stem}.loops.h\"\n")
    _myops_add_for_each_isa(${target} ${stem}
      "${include}#include <myops/pointwise/cpu/loop.h>\nMYOPS_FOR_EACH_ROUTINE(MYOPS_DEFINE_CPU_LOOPS)")
    if(with_cuda)
      _myops_add_fatbin(${target} ${library} "${sources}/${stem}")
    endif()
  endforeach()

  set(accessor "${given_ACCESSOR}")
  set(interface "${given_INTERFACE}")
  set(internal 0)
  if(accessor)
    set(internal 1)
  endif()
  string(MAKE_C_IDENTIFIER "${target}" target_id)
  set(content "")
  foreach(variable library sources headers stems accessor interface internal target_id)
    string(APPEND content "set(${variable} [==[${${variable}}]==])\n")
  endforeach()
  set(settings "${sources}/${library}_settings.cmake")
  file(CONFIGURE OUTPUT "${settings}" @ONLY CONTENT "@content@")

  set(reader ${target}_${library})
  add_library(${reader}_text OBJECT EXCLUDE_FROM_ALL ${texts})
  _myops_read_as(${reader}_text ${target} -E)
  add_custom_command(OUTPUT "${sources}/${library}_reader.cpp" VERBATIM
    COMMAND "${CMAKE_COMMAND}" "-DSETTINGS=${settings}" "-DTEXTS=$<TARGET_OBJECTS:${reader}_text>"
            -P "${scripts}/myopsListStructs.cmake"
    DEPENDS ${reader}_text "$<TARGET_OBJECTS:${reader}_text>" "${settings}"
            "${scripts}/myopsListStructs.cmake"
    COMMENT "Listing the formulas of ${library}")
  _myops_add_generator(${reader}_generator ${target} "${sources}/${library}_reader.cpp")
  add_custom_command(OUTPUT "${sources}/${library}.stamp" BYPRODUCTS ${written} VERBATIM
    COMMAND ${program} "${sources}" ${library} ${stems}
    COMMAND "${CMAKE_COMMAND}" "-DSETTINGS=${settings}" -P "${scripts}/myopsWriteSources.cmake"
    COMMAND "${CMAKE_COMMAND}" -E touch "${sources}/${library}.stamp"
    DEPENDS ${program} "${settings}" "${scripts}/myopsWriteSources.cmake"
            "${scripts}/operator.h.in" "${scripts}/definitions.cpp.in"
    COMMENT "Writing the sources of ${library}")
  target_sources(${target} PRIVATE
    "${sources}/${library}.stamp" "${sources}/${library}_definitions.cpp")
  target_compile_features(${target} PUBLIC cxx_std_20)
  set_target_properties(${target} PROPERTIES
    CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON CXX_SCAN_FOR_MODULES OFF)
  if(with_cuda)
    target_compile_definitions(${target} PRIVATE MYOPS_WITH_CUDA)
  endif()
endfunction()

# A program may reach a library only through TorchScript, and --as-needed would then drop it.
function(_myops_keep_linked target)
  _myops_link_even_if_unused(${target} "$<TARGET_LINKER_FILE:$<TARGET_NAME:${target}>>")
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
  set(include "${CMAKE_CURRENT_BINARY_DIR}/${target}_include")
  add_library(${target} SHARED)
  _myops_add_formulas(${target} ${given_NAMESPACE} "${CMAKE_CUDA_COMPILER_LOADED}"
    INTERFACE "${include}/${given_NAMESPACE}" HEADERS ${given_FORMULAS})
  target_include_directories(${target} PUBLIC "$<BUILD_INTERFACE:${include}>")
  # This many contexts are enough to show a mistake's line in its formula.
  set(contexts "$<IF:$<CXX_COMPILER_ID:Clang,AppleClang>,1,2>")
  target_compile_options(${target} PRIVATE
    "$<$<COMPILE_LANGUAGE:CXX>:-Wfatal-errors;-ftemplate-backtrace-limit=${contexts}>")
  target_link_libraries(${target} PUBLIC myops::myops)
  _myops_keep_linked(${target})
endfunction()
