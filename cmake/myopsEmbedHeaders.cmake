# A script: cmake -DFOLDER=<csrc> -DFLAGS=<nvcc's> -DOUTPUT=<file> -P <this file>
#
# Writes what NVRTC needs as C++ constants: the bodies, the headers that they include, and the flags.
cmake_minimum_required(VERSION 3.25)

file(GLOB_RECURSE unread RELATIVE "${FOLDER}" "${FOLDER}/*body.h" "${FOLDER}/*bodies.h")
list(APPEND unread runtime/cuda/launch.cuh runtime/cuda/standard.h)
set(read "")
set(names "")
set(texts "")
while(unread)
  list(POP_FRONT unread header)
  if(header IN_LIST read)
    continue()
  endif()
  list(APPEND read ${header})
  file(READ "${FOLDER}/${header}" text)
  string(APPEND names "    \"myops/${header}\",\n")
  string(APPEND texts "R\"header(${text})header\",\n")
  string(REGEX MATCHALL "#include <myops/[^>]*" included "${text}")
  list(TRANSFORM included REPLACE ".*<myops/" "")
  list(APPEND unread ${included})
endwhile()
foreach(header cassert cmath cstdint cstring type_traits)
  string(APPEND names "    \"${header}\",\n")
  string(APPEND texts "\"#include <myops/runtime/cuda/standard.h>\",\n")
endforeach()

string(SHA1 digest "${names}${texts}${FLAGS}")
list(JOIN FLAGS "\", \"" flags)
file(WRITE "${OUTPUT}.new" "constexpr const char* kDigest = \"${digest}\";
constexpr const char* kFlags[] = {\"${flags}\"};
constexpr const char* kHeaderNames[] = {\n${names}};
constexpr const char* kHeaderTexts[] = {\n${texts}};
")
file(COPY_FILE "${OUTPUT}.new" "${OUTPUT}" ONLY_IF_DIFFERENT)
