// Reads a TFLite file's signatures and tensor tables as they are stored, without interpreting them.

#include "formats/file_details.hpp"

#include "formats/tflite/schema.hpp"
#include "formats/tflite/tensors.hpp"

namespace falconet {
namespace tflite {
namespace {

TfliteDetails::Tensor tensor_details(const Table& tensor) {
  const Table quantisation = tensor.table(field::tensor::quantisation);
  return {.name = tensor.string(field::tensor::name),
          .type = tensor.code(field::tensor::type),
          .shape = tensor.integers(field::tensor::shape),
          .shape_signature = tensor.integers(field::tensor::shape_signature),
          .scales = quantisation.list<float>(field::quantisation::scales),
          .zero_points = quantisation.list<int64_t>(field::quantisation::zero_points),
          .quantised_dimension = quantisation.integer(field::quantisation::axis),
          .is_variable = tensor.flag(field::tensor::is_variable)};
}

TfliteDetails::Signature signature_details(const Table& signature) {
  const auto tensor_indices = [&](int list) {
    std::map<std::string, int64_t> indices;
    for (const Table& entry : signature.tables(list)) {
      indices[entry.string(field::tensor_map::name)] =
          entry.scalar<uint32_t>(field::tensor_map::tensor);
    }
    return indices;
  };
  return {.key = signature.string(field::signature::key),
          .subgraph = signature.scalar<uint32_t>(field::signature::subgraph),
          .inputs = tensor_indices(field::signature::inputs),
          .outputs = tensor_indices(field::signature::outputs)};
}

void locate_contents(const Table& tensor, const std::vector<Table>& buffers, const Bytes& file,
                     TfliteDetails::Tensor& details) {
  const auto buffer = tensor.scalar<uint32_t>(field::tensor::buffer);
  if (buffer == 0 || buffer >= buffers.size() || tensor.table(field::tensor::sparsity)) return;
  const Bytes data = buffers[buffer].large_bytes(field::buffer::data, field::buffer::offset);
  details.data_size = static_cast<int64_t>(data.size());
  if (data.size() > 0) details.data_offset = data.data() - file.data();
}

TfliteDetails model_details(const Table& model, const Bytes& file, int64_t subgraph_index) {
  const std::vector<Table> subgraphs = model.tables(field::model::subgraphs);
  const Table& subgraph = item_of(subgraphs, subgraph_index, "subgraph");
  TfliteDetails details{.subgraph_count = std::ssize(subgraphs),
                        .inputs = subgraph.integers(field::subgraph::inputs),
                        .outputs = subgraph.integers(field::subgraph::outputs)};
  const std::vector<Table> buffers = model.tables(field::model::buffers);
  for (const Table& tensor : subgraph.tables(field::subgraph::tensors)) {
    locate_contents(tensor, buffers, file, details.tensors.emplace_back(tensor_details(tensor)));
  }
  for (const Table& op : subgraph.tables(field::subgraph::operators)) {
    for (const int64_t result : op.integers(field::op::outputs)) {
      if (result >= 0 && result < std::ssize(details.tensors)) ++details.tensors[result].writers;
    }
  }
  for (const Table& signature : model.tables(field::model::signatures)) {
    details.signatures.push_back(signature_details(signature));
  }
  return details;
}

}  // namespace
}  // namespace tflite

TfliteDetails read_tflite_details(const Bytes& file, size_t subgraph) {
  FlatFile flat(file, "TFLite");
  return tflite::model_details(Table::root(flat), file, static_cast<int64_t>(subgraph));
}

}  // namespace falconet
