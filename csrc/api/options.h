// What the Options of every activation module have besides the parameters' values.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace myops::nn {

template <class Options, int kDefaultDim>
class ActivationOptions {
 public:
  // Learn every parameter, none, or those named.
  Options& learnable(bool all) {
    learns_all_ = all;
    learned_names_.clear();
    return self();
  }
  Options& learnable(std::vector<std::string> names) {
    learns_all_ = false;
    learned_names_ = std::move(names);
    return self();
  }
  // Without these two, a string literal would convert to `true`.
  Options& learnable(std::initializer_list<const char*> names) {
    return learnable(std::vector<std::string>(names.begin(), names.end()));
  }
  Options& learnable(const char* name) { return learnable({name}); }
  [[nodiscard]] bool learnable() const { return learns_all_ || !learned_names_.empty(); }
  [[nodiscard]] bool learns_all() const { return learns_all_; }
  [[nodiscard]] const std::vector<std::string>& learned_names() const { return learned_names_; }

  // Learn one value for each of this many channels, which lie along `dim`.
  Options& channels(std::optional<int64_t> count) {
    channels_ = count;
    return self();
  }
  [[nodiscard]] std::optional<int64_t> channels() const { return channels_; }

  Options& dim(int64_t axis) {
    dim_ = axis;
    return self();
  }
  [[nodiscard]] int64_t dim() const { return dim_; }

  Options& inplace(bool overwrite) {
    inplace_ = overwrite;
    return self();
  }
  [[nodiscard]] bool inplace() const { return inplace_; }

 private:
  friend Options;
  ActivationOptions() = default;

  Options& self() { return static_cast<Options&>(*this); }

  bool learns_all_ = false;
  std::vector<std::string> learned_names_;
  std::optional<int64_t> channels_;
  int64_t dim_ = kDefaultDim;
  bool inplace_ = false;
};

}  // namespace myops::nn
