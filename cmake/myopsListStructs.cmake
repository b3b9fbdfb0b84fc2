# A script: cmake -DSETTINGS=<file> -DTEXTS=<each header, preprocessed> -P <this file>
#
# C++ cannot list a header's types, so this finds the names of those that mention `signature`, in
# text that the preprocessor has cleaned. It writes the generator's source that reads them.
cmake_minimum_required(VERSION 3.25)
include("${SETTINGS}")

function(list_structs path)
  file(READ "${path}" text)
  string(FIND "${text}" "myops_header_begins" start)
  string(SUBSTRING "${text}" ${start} -1 text)
  string(REGEX REPLACE "\\\\." "_" text "${text}")
  string(REGEX REPLACE "'[^'\n]'|\"[^\"\n]*\"" "" text "${text}")
  # A line marker's flag is 1 where an included file begins, and 2 where it has ended.
  string(REGEX REPLACE "\n# [0-9]+  ([12])[^\n]*" "\n@file \\1@" text "${text}")
  string(REGEX REPLACE "\n#[^\n]*" "" text "${text}")
  string(REGEX REPLACE "\\[\\[[^]]*\\]\\]|(alignas|__attribute__) *\\([^{};\n]*\\)" "" text "${text}")
  string(REGEX REPLACE "[][\t\n\r]" " " text "${text}")
  string(REPLACE ";" "@" text "${text}")
  string(REGEX MATCHALL "[^{}@]*[{}@]" pieces "${text}")

  set(word "[A-Za-z_][A-Za-z_0-9]*")
  set(depth 0)
  set(scopes "::")  # For each open brace: a namespace's prefix, a struct's name, or - for any other.
  set(found "")
  foreach(piece IN LISTS pieces)
    list(GET scopes -1 scope)
    if(piece MATCHES "^file ([12])@$")
      math(EXPR depth "${depth} + 3 - 2 * ${CMAKE_MATCH_1}")
      continue()
    elseif(depth EQUAL 1 AND scope MATCHES "[^-:]$" AND piece MATCHES "[^A-Za-z_0-9:]signature[^A-Za-z_0-9]")
      list(APPEND found "${scope}")
    endif()
    if(piece MATCHES "}$")
      list(POP_BACK scopes)
    elseif(NOT piece MATCHES "{$")
      continue()
    elseif(scope MATCHES "::$" AND piece MATCHES "^ *(inline +)?(namespace|extern)( [A-Za-z_0-9: ]*)?{$")
      string(REGEX REPLACE "inline | " "" name "${CMAKE_MATCH_3}")
      string(REGEX REPLACE "::::$" "::" inner "${scope}${name}::")
      list(APPEND scopes "${inner}")
    elseif(scope MATCHES "::$" AND piece MATCHES "^ *(struct|class) +(${word}) *(final *)?[:{]")
      list(APPEND scopes "${scope}${CMAKE_MATCH_2}")
    else()
      list(APPEND scopes "-")
    endif()
  endforeach()
  list(REMOVE_DUPLICATES found)
  set(found "${found}" PARENT_SCOPE)
endfunction()

set(includes "")
set(calls "")
set(index 0)
foreach(header stem IN ZIP_LISTS headers stems)
  set(text "${TEXTS}")
  list(FILTER text INCLUDE REGEX "/${stem}\\.text\\.cpp\\.[a-z]+$")
  list_structs("${text}")
  string(APPEND includes "#include \"${header}\"\n")
  foreach(struct IN LISTS found)
    string(APPEND calls "  read<${struct}>(structs, ${index}, \"${struct}\");\n")
  endforeach()
  math(EXPR index "${index} + 1")
endforeach()
file(WRITE "${sources}/${library}_reader.cpp" "${includes}#include <myops/generator/read.h>

void myops::generator::read_headers([[maybe_unused]] std::vector<Struct>& structs) {
${calls}}
")
