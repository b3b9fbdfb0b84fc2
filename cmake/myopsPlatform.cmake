# What differs between the linkers of Linux and of macOS.

if(APPLE)
  set(MYOPS_ORIGIN @loader_path CACHE INTERNAL "")
  set(MYOPS_LINK_FLAGS "" CACHE INTERNAL "")
else()
  set(MYOPS_ORIGIN $ORIGIN CACHE INTERNAL "")
  # torch's dispatcher holds pointers into a library, so it must never be unloaded.
  set(MYOPS_LINK_FLAGS -Wl,-z,nodelete CACHE INTERNAL "")
endif()

# Apple's linker does so by itself.
function(_myops_link_even_if_unused target file)
  if(NOT APPLE)
    target_link_options(${target} INTERFACE
      "SHELL:-Wl,--push-state,--no-as-needed \"${file}\" -Wl,--pop-state")
  endif()
endfunction()
