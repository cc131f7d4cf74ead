#include "delegate/fragment.hpp"

#include <set>

namespace falconet::interop {

Fragment::Fragment(const TfLiteContext& context, std::vector<HostNode> ordered,
                   std::span<const int> results)
    : nodes(std::move(ordered)), outputs(results.begin(), results.end()) {
  std::set<int> seen = {absent_tensor};
  for (const HostNode& node : nodes) {
    for (const int index : node.inputs()) {
      if (!seen.insert(index).second || is_constant(context.tensors[index])) continue;
      (context.tensors[index].is_variable ? variables : inputs).push_back(index);
    }
    seen.insert(node.outputs().begin(), node.outputs().end());
  }
}

std::vector<Shape> shapes_of(const TfLiteContext& context, std::span<const int> tensors) {
  std::vector<Shape> shapes;
  for (const int index : tensors) shapes.push_back(shape_of(context.tensors[index]));
  return shapes;
}

}  // namespace falconet::interop
