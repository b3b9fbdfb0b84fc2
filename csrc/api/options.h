// What the Options of every activation module have besides the parameters' values.
#pragma once

#include <myops/api/invoke.h>

#include <cstdint>
#include <initializer_list>
#include <map>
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

  // The tensor that a parameter was given in place of a number, or else an undefined one.
  [[nodiscard]] at::Tensor initial_tensor(const std::string& name) const {
    const auto found = initial_tensors_.find(name);
    return found == initial_tensors_.end() ? at::Tensor() : found->second;
  }

  [[nodiscard]] Parameter value_of(const char* name, std::optional<double> number) const {
    const at::Tensor tensor = initial_tensors_.empty() ? at::Tensor() : initial_tensor(name);
    return tensor.defined() ? Parameter(tensor) : Parameter(number);
  }

 private:
  friend Options;
  ActivationOptions() = default;

  Options& self() { return static_cast<Options&>(*this); }

  Options& initial_tensor(const char* name, const at::Tensor& value) {
    TORCH_CHECK_VALUE(value.defined() && value.is_floating_point(), "myops: the initial value of ",
                      name, " must be a number or a floating-point tensor");
    initial_tensors_[name] = value.detach().clone();
    return self();
  }

  std::map<std::string, at::Tensor> initial_tensors_;
  bool learns_all_ = false;
  std::vector<std::string> learned_names_;
  std::optional<int64_t> channels_;
  int64_t dim_ = kDefaultDim;
  bool inplace_ = false;
};

}  // namespace myops::nn
