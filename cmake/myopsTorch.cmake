include("${CMAKE_CURRENT_LIST_DIR}/myopsPlatform.cmake")

# Finds libtorch and makes the target myops::torch from its folders. find_package(Torch) is not
# used, because with a CUDA build of torch it stops where there is no CUDA toolkit.
#
# Looks in MYOPS_TORCH_ROOT, Torch_DIR, CMAKE_PREFIX_PATH, the folders in ARGN, and last in the
# torch that python3 imports. Sets MYOPS_TORCH_ROOT and MYOPS_TORCH_VERSION.
function(_myops_find_torch)
  set(marker include/torch/headeronly/version.h)
  set(candidates "${MYOPS_TORCH_ROOT}")
  if(Torch_DIR)
    list(APPEND candidates "${Torch_DIR}/../../..")
  endif()
  string(REPLACE ":" ";" from_environment "$ENV{CMAKE_PREFIX_PATH}")
  foreach(prefix IN LISTS Torch_ROOT CMAKE_PREFIX_PATH from_environment)
    list(APPEND candidates "${prefix}" "${prefix}/../..")  # The second is torch's share/cmake.
  endforeach()
  list(APPEND candidates ${ARGN})
  if(NOT MYOPS_TORCH_ROOT)
    execute_process(COMMAND python3 -c
      "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
      OUTPUT_VARIABLE from_python OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
    list(APPEND candidates "${from_python}")
  endif()

  set(root "")
  foreach(candidate IN LISTS candidates)
    if(root OR NOT candidate)
      continue()
    endif()
    get_filename_component(folder "${candidate}" ABSOLUTE)
    # conda keeps the package's headers and libraries at the top of its environment.
    string(REGEX REPLACE "/lib/python[^/]+/site-packages/torch$" "" environment "${folder}")
    if(EXISTS "${folder}/${marker}")
      set(root "${folder}")
    elseif(EXISTS "${environment}/${marker}")
      set(root "${environment}")
    endif()
  endforeach()
  if(NOT root)
    message(FATAL_ERROR "myops cannot find libtorch. Pass -DCMAKE_PREFIX_PATH=<its folder>.")
  endif()
  file(STRINGS "${root}/${marker}" version REGEX "#define TORCH_VERSION_(MAJOR|MINOR|PATCH) ")
  string(REGEX MATCHALL "[0-9]+" version "${version}")
  list(JOIN version "." version)
  set(MYOPS_TORCH_ROOT "${root}" CACHE PATH "The folder of libtorch" FORCE)
  set(MYOPS_TORCH_VERSION "${version}" PARENT_SCOPE)
  if(TARGET myops::torch)
    return()
  endif()

  add_library(myops::torch_cpu INTERFACE IMPORTED GLOBAL)
  target_include_directories(myops::torch_cpu INTERFACE
    "${root}/include" "${root}/include/torch/csrc/api/include")
  set(suffix "${CMAKE_SHARED_LIBRARY_SUFFIX}")
  target_link_libraries(myops::torch_cpu INTERFACE
    "${root}/lib/libtorch_cpu${suffix}" "${root}/lib/libc10${suffix}")

  # libtorch.so defines nothing, but loading it brings in torch's CUDA kernels.
  add_library(myops::torch INTERFACE IMPORTED GLOBAL)
  target_link_libraries(myops::torch INTERFACE myops::torch_cpu)
  _myops_link_even_if_unused(myops::torch "${root}/lib/libtorch${suffix}")
endfunction()
