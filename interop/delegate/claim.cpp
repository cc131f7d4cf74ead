#include "delegate/claim.hpp"

#include <functional>
#include <set>

#include "delegate/model_writer.hpp"
#include "formats/tflite/operator_info.hpp"

namespace falconet::interop {
namespace {

HostNode read_node(TfLiteContext& context, int index) {
  TfLiteNode* node = nullptr;
  TfLiteRegistration* kernel = nullptr;
  check(context.GetNodeAndRegistration(&context, index, &node, &kernel), "describe a node");
  const bool is_named = kernel->builtin_code == HostNode::custom_code && kernel->custom_name;
  return {*node, kernel->builtin_code, is_named ? kernel->custom_name : "", kernel->version};
}

/// The host hasn't propagated shapes yet, so a tensor has the shape that the file gives it. There,
/// an open dimension is 1, and an unknown rank looks like a scalar.
bool has_certain_shape(const TfLiteTensor& tensor) {
  return !items_of(tensor.dims).empty() &&
         std::ranges::count(items_of(tensor.dims_signature), -1) == 0;
}

/// Says why Falconet can't run a node, or returns nothing if it can. The importer decides, by
/// translating a model of that node alone, so the delegate has no list of types or options.
std::optional<std::string> refusal_of(const TfLiteContext& context, const HostNode& node,
                                      const OperatorInfo& info) {
  if (node.version > info.newest_version) {
    return "Falconet doesn't know version " + std::to_string(node.version);
  }
  for (const int index : node.outputs()) {
    if (index == absent_tensor) return "an output is left out";
    if (context.tensors[index].is_variable) return "its output is a variable tensor";
  }
  // Old converters gave RESHAPE a shape tensor with no data, which the host excuses only there.
  if (info.name == "RESHAPE" && node.inputs().size() == 2 && node.inputs()[1] != absent_tensor) {
    const TfLiteTensor& shape = context.tensors[node.inputs()[1]];
    if (!is_constant(shape) && items_of(shape.dims).size() != 1) return "its shape is no vector";
  }
  const Fragment alone(context, {node}, node.outputs());
  bool is_certain = true;
  try {
    const Model model = model_of(context, alone, {});
    is_certain = std::ranges::all_of(
        alone.inputs, [&](int index) { return has_certain_shape(context.tensors[index]); });
    model.summary(shapes_of(context, alone.inputs));
  } catch (const Error& error) {
    if (is_certain || error.kind() == Error::Kind::unsupported) return error.what();
  }
  return std::nullopt;
}

}  // namespace

Claim::Claim(TfLiteContext& context) : context_(context) {
  TfLiteIntArray* plan = nullptr;
  check(context.GetExecutionPlan(&context, &plan), "list its nodes");
  for (const int index : items_of(plan)) {
    const HostNode& node = graph_[index] = read_node(context, index);
    const OperatorInfo info = tflite_operator_info(node.code, node.custom_name);
    if (const std::optional<std::string> reason = refusal_of(context, node, info)) {
      ++refusals_.emplace(info.name, Refusal{0, *reason}).first->second.count;
      continue;
    }
    claimed_.push_back(index);
    if (expands_weights(node)) expansions_[node.outputs()[0]] = index;
  }
  release_shared_expansions();
}

bool Claim::expands_weights(const HostNode& node) const {
  const std::string name = tflite_operator_info(node.code, node.custom_name).name;
  if (name != "DEQUANTIZE" && name != "DENSIFY") return false;
  if (node.inputs().size() != 1 || node.outputs().size() != 1) return false;
  const int source = node.inputs()[0];
  return source != absent_tensor &&
         (is_constant(context_.tensors[source]) || expansions_.contains(source));
}

/// Nodes that expand weights depend on nothing, so the host puts them all in the first partition,
/// which would then copy the weights out in every run. So the host keeps those whose results leave
/// their partition, and runs them once. Each partition that reads one has a copy of the node.
void Claim::release_shared_expansions() {
  std::set<int> released;
  do {
    std::erase_if(claimed_, [&](int index) { return released.contains(index); });
    released.clear();
    TfLiteDelegateParams* partitions = nullptr;
    check(context_.PreviewDelegatePartitioning(&context_, make_array<int>(claimed_).get(),
                                               &partitions, &partitions_),
          "partition its graph");
    for (const TfLiteDelegateParams& partition : std::span(partitions, partitions_)) {
      for (const int output : items_of(partition.output_tensors)) {
        if (expansions_.contains(output)) released.insert(expansions_.at(output));
      }
    }
  } while (!released.empty());
}

Fragment Claim::fragment_of(const TfLiteDelegateParams& partition) const {
  std::vector<HostNode> ordered;
  std::set<int> added;
  const std::function<void(int)> add = [&](int index) {
    if (!added.insert(index).second) return;
    const HostNode& node = graph_.at(index);
    for (const int input : node.inputs()) {
      if (expansions_.contains(input)) add(expansions_.at(input));
    }
    ordered.push_back(node);
  };
  std::ranges::for_each(items_of(partition.nodes_to_replace), add);
  return {context_, std::move(ordered), items_of(partition.output_tensors)};
}

std::string Claim::summary() const {
  return "Falconet runs " + std::to_string(claimed_.size()) + " of " +
         std::to_string(graph_.size()) + " nodes, in " + std::to_string(partitions_) +
         (partitions_ == 1 ? " partition" : " partitions");
}

std::string Claim::refusals() const {
  std::string list;
  for (const auto& [name, refusal] : refusals_) {
    list += "\n  " + std::to_string(refusal.count) + " " + name + ": " + refusal.first_reason;
  }
  return list;
}

}  // namespace falconet::interop
