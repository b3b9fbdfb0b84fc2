#include <c10/util/StringUtil.h>
#include <c10/util/hash.h>
#include <myops/runtime/cache.h>
#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <fstream>
#include <random>

namespace myops {

namespace fs = std::filesystem;

fs::path cache_folder() {
  const auto variable = [](const char* name, const std::string& otherwise) {
    const char* value = std::getenv(name);
    return value != nullptr && *value != '\0' ? value : otherwise;
  };
  const auto refuse = [](std::errc code, const auto&... words) {
    throw std::system_error(std::make_error_code(code), c10::str("myops: ", words...));
  };
  std::string root = variable("MYOPS_CACHE_DIR", variable("XDG_CACHE_HOME", "~/.cache") + "/myops");
  if (root.starts_with('~')) {
    const std::string user = root.substr(1, root.find('/') - 1);
    const passwd* entry = user.empty() ? getpwuid(getuid()) : getpwnam(user.c_str());
    const std::string listed = entry != nullptr ? entry->pw_dir : "";
    const std::string home = user.empty() ? variable("HOME", listed) : listed;
    if (home.empty()) {
      refuse(std::errc::no_such_file_or_directory,
             "there is no home for a cache. Set MYOPS_CACHE_DIR to a full path");
    }
    root.replace(0, user.size() + 1, home);
  }
  fs::create_directories(root);
  fs::path folder = fs::canonical(root) / c10::str("user-", getuid());
  struct stat status{};
  if ((mkdir(folder.c_str(), 0700) != 0 && errno != EEXIST) ||
      lstat(folder.c_str(), &status) != 0) {
    refuse(static_cast<std::errc>(errno), "cannot make ", folder);
  }
  if (status.st_uid != getuid() || (status.st_mode & 0022) != 0) {
    refuse(std::errc::permission_denied, "others can write to ", folder,
           ", so it cannot hold code. Remove it, or set MYOPS_CACHE_DIR to another folder");
  }
  return folder;
}

// A file has a digest of its content first, since a driver may crash on damaged code. It has its
// final name only once it is complete.
std::string cached(const std::string& key, c10::function_ref<std::string()> make) {
  fs::path path;
  try {
    path = cache_folder() / (c10::sha1(key).str() + ".kernel");
  } catch (const std::system_error&) {
    return make();
  }
  std::ifstream stored(path, std::ios::binary);
  std::string digest;
  std::getline(stored, digest);
  std::string content(std::istreambuf_iterator<char>(stored), {});
  if (digest == c10::sha1(content).str()) return content;

  content = make();
  const std::string draft = c10::str(path.string(), '.', std::random_device()());
  const bool is_written =
      static_cast<bool>(std::ofstream(draft, std::ios::binary) << c10::sha1(content).str() << '\n'
                                                               << content << std::flush);
  if (!is_written || std::rename(draft.c_str(), path.c_str()) != 0) unlink(draft.c_str());
  return content;
}

}  // namespace myops
