// The user's cache of compiled code.
#pragma once

#include <c10/util/FunctionRef.h>
#include <myops/formula/compiler.h>

#include <filesystem>

namespace myops {

// A folder that only this user can write, since what is in it is loaded as code. It throws a
// std::system_error if there can be no such folder.
MYOPS_API std::filesystem::path cache_folder();

// What `make` gives, or has given for this key in any process. It does without a cache that cannot
// be used.
std::string cached(const std::string& key, c10::function_ref<std::string()> make);

}  // namespace myops
