// The changes that an EditableModel and its subgraphs offer.

#include "base/error.hpp"
#include "formats/tflite/editable_model.hpp"
#include "formats/tflite/operator_info.hpp"

namespace falconet::tflite {
namespace {

/// Calls `visit` with each reference to a tensor from a subgraph's ports and its signatures.
template <class Visit>
void for_each_port(EditableModel& model, int index, const Visit& visit) {
  std::ranges::for_each(model.subgraphs[index].inputs, visit);
  std::ranges::for_each(model.subgraphs[index].outputs, visit);
  for (EditableSignature& signature : model.signatures) {
    if (signature.subgraph != index) continue;
    for (EditableSignature::Port& port : signature.inputs) visit(port.tensor);
    for (EditableSignature::Port& port : signature.outputs) visit(port.tensor);
  }
}

/// The same for the ports and the operators. It passes over `no_tensor`.
template <class Visit>
void for_each_use(EditableModel& model, int index, const Visit& visit) {
  for_each_port(model, index, visit);
  for (EditableOperator& op : model.subgraphs[index].operators) {
    for (std::vector<int>* list : {&op.inputs, &op.outputs, &op.intermediates}) {
      for (int& tensor : *list) {
        if (tensor != no_tensor) visit(tensor);
      }
    }
  }
}

template <class Visit>
void for_each_block_tensor(EditableTensor& tensor, const Visit& visit) {
  if (!tensor.quantisation.blocks) return;
  for (int* other :
       {&tensor.quantisation.blocks->scales, &tensor.quantisation.blocks->zero_points}) {
    if (*other != no_tensor) visit(*other);
  }
}

/// Whether running the operator may change a state.
bool has_effects(const EditableOperator& op, const EditableSubgraph& subgraph) {
  const auto is_state = [&](int tensor) {
    constexpr auto resource = static_cast<TypeCode>(13);
    return tensor != no_tensor &&
           (subgraph.tensors[tensor].is_variable || subgraph.tensors[tensor].type == resource);
  };
  const std::string kind = kind_of(op);
  return op.outputs.empty() || kind == "IF" || kind == "WHILE" || kind == "CALL" ||
         std::ranges::any_of(op.inputs, is_state) || std::ranges::any_of(op.outputs, is_state);
}

}  // namespace

int EditableSubgraph::add(EditableTensor tensor) {
  tensors.push_back(std::move(tensor));
  return static_cast<int>(tensors.size()) - 1;
}

std::string EditableSubgraph::unused_name(const std::string& wanted) const {
  std::string name = wanted;
  for (int i = 1; std::ranges::find(tensors, name, &EditableTensor::name) != tensors.end(); ++i) {
    name = text("{}_{}", wanted, i);
  }
  return name;
}

void EditableModel::remove_unused_tensors() {
  for (int index = 0; index < std::ssize(subgraphs); ++index) {
    std::vector<EditableTensor>& tensors = subgraphs[index].tensors;
    std::vector<bool> is_used(tensors.size());
    const auto mark = [&](int tensor) { is_used[tensor] = true; };
    for_each_use(*this, index, [&](int tensor) {
      mark(tensor);
      for_each_block_tensor(tensors[tensor], mark);
    });

    std::vector<int> renumbered(tensors.size(), no_tensor);
    std::vector<EditableTensor> kept;
    for (size_t i = 0; i < tensors.size(); ++i) {
      if (!is_used[i]) continue;
      renumbered[i] = static_cast<int>(kept.size());
      kept.push_back(std::move(tensors[i]));
    }
    tensors = std::move(kept);
    const auto renumber = [&](int& tensor) { tensor = renumbered[tensor]; };
    for_each_use(*this, index, renumber);
    for (EditableTensor& tensor : tensors) for_each_block_tensor(tensor, renumber);
  }
}

void EditableModel::remove_unused_operators(int subgraph) {
  EditableSubgraph& graph = subgraphs[subgraph];
  std::vector<bool> is_needed(graph.tensors.size());
  for_each_port(*this, subgraph, [&](int tensor) { is_needed[tensor] = true; });
  std::vector<EditableOperator> kept;
  for (auto op = graph.operators.rbegin(); op != graph.operators.rend(); ++op) {
    const auto needed = [&](int tensor) -> bool { return is_needed[tensor]; };
    if (std::ranges::none_of(op->outputs, needed) && !has_effects(*op, graph)) continue;
    for (const int tensor : op->inputs) {
      if (tensor != no_tensor) is_needed[tensor] = true;
    }
    kept.push_back(std::move(*op));
  }
  std::ranges::reverse(kept);
  graph.operators = std::move(kept);
}

void EditableModel::replace_port(int subgraph, int old, int tensor) {
  for_each_port(*this, subgraph, [&](int& port) {
    if (port == old) port = tensor;
  });
}

int EditableModel::subgraph_of(std::string_view signature) const {
  const auto found = std::ranges::find(signatures, signature, &EditableSignature::key);
  return signature.empty() || found == signatures.end() ? 0 : found->subgraph;
}

std::string kind_of(const EditableOperator& op) {
  return interop::tflite_operator_info(op.code, op.custom_code).name;
}

}  // namespace falconet::tflite
