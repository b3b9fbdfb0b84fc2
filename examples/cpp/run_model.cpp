// Runs a model that Python saved, on the numbers given: a TorchScript file, or an AOTInductor
// package if its name ends in .pt2. No myops symbol is named here; linking the library is enough.
#include <ATen/ops/tensor.h>
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>
#include <torch/csrc/jit/serialization/import.h>

#include <iostream>

int main(int count, char** arguments) try {
  if (count < 3) {
    std::cerr << "usage: run_model <model> <number>...\n";
    return 2;
  }
  const std::string path = arguments[1];
  std::vector<float> numbers;
  for (int i = 2; i < count; ++i) numbers.push_back(std::stof(arguments[i]));
  const at::Tensor input = at::tensor(numbers).unsqueeze(0);

  const at::Tensor output = path.ends_with(".pt2")
                                ? torch::inductor::AOTIModelPackageLoader(path).run({input})[0]
                                : torch::jit::load(path).forward({input}).toTensor();
  const at::Tensor flat = output.flatten();
  std::cout.precision(9);
  for (int64_t i = 0; i < flat.numel(); ++i) std::cout << flat[i].item<float>() << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
