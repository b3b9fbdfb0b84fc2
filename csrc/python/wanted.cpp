#include <myops/python/wanted.h>
#include <myops/runtime/node_hooks.h>
#include <torch/csrc/autograd/graph_task.h>
#include <torch/csrc/utils/pybind.h>

#include <unordered_set>

namespace myops {
namespace {

using torch::autograd::Node;

// Whether `matches` holds for a node behind `start` that is reached without passing `gate`.
bool reaches(Node* start, const Node* gate, const auto& matches) {
  std::unordered_set<const Node*> seen{nullptr};
  for (std::vector<Node*> unvisited{start}; !unvisited.empty();) {
    Node* const node = unvisited.back();
    unvisited.pop_back();
    if (!seen.insert(node).second) continue;
    if (matches(node)) return true;
    if (node == gate) continue;
    for (const auto& edge : node->next_edges()) unvisited.push_back(edge.function.get());
  }
  return false;
}

// Of the graph from `value` back to `gate`: whether this is a call of autograd.grad that wants
// gradients only through the gate; and whether a tensor between the two is wanted or has a hook.
std::pair<bool, bool> wanted_behind(const at::Tensor& value, const at::Tensor& gate) {
  const auto* const task = torch::autograd::get_current_graph_task_exec_info();
  TORCH_CHECK(task != nullptr, "myops: no backward pass is running");
  const auto is_captured = [](const auto& entry) { return entry.second.captures_ != nullptr; };
  const Node* const end = gate.grad_fn().get();
  bool wants_other = std::ranges::none_of(*task, is_captured);
  const bool watches_inside = reaches(value.grad_fn().get(), end, [&](Node* node) {
    const auto found = task->find(node);
    const bool is_wanted = found != task->end() && is_captured(*found);
    wants_other = wants_other || is_wanted;
    return (is_wanted || has_hooks(*node)) &&
           reaches(node, end, [&](const Node* earlier) { return earlier == end; });
  });
  return {!wants_other && !watches_inside, watches_inside};
}

}  // namespace

void bind_wanted_gradients(pybind11::module_& module) {
  module.def("wanted_behind", torch::wrap_pybind_function(wanted_behind));
}

}  // namespace myops
