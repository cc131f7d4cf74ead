// EditableModel::read.

#include "formats/tflite/editable_model.hpp"
#include "formats/tflite/editing/archive.hpp"
#include "formats/tflite/editing/fields.hpp"
#include "formats/tflite/editing/layouts.hpp"
#include "formats/tflite/tensors.hpp"

namespace falconet::tflite {
namespace {

class FormReader {
 public:
  explicit FormReader(const Table& model)
      : codes_(model.tables(field::model::operator_codes)),
        buffers_(model.tables(field::model::buffers)) {}

  /// Buffer 0 is always empty, and may be missing.
  Bytes buffer(uint32_t index) const {
    if (index == 0) return {};
    return item_of(buffers_, index, "buffer")
        .large_bytes(field::buffer::data, field::buffer::offset);
  }

  EditableSubgraph subgraph(const Table& table) const {
    namespace f = field::subgraph;
    EditableSubgraph result;
    for (const Table& it : table.tables(f::tensors)) result.tensors.push_back(tensor(it));
    for (const Table& it : table.tables(f::operators)) result.operators.push_back(op(it));
    result.inputs = table.list<int>(f::inputs);
    result.outputs = table.list<int>(f::outputs);
    result.rest = FlatObject::copy_of(table, {f::count, {FlatLayout::string(f::name)}},
                                      {f::tensors, f::inputs, f::outputs, f::operators});
    return result;
  }

 private:
  static EditableQuantisation quantisation(const Table& table) {
    namespace f = field::quantisation;
    EditableQuantisation result{table.list<float>(f::scales), table.list<int64_t>(f::zero_points),
                                table.integer(f::axis),       {},
                                table.list<float>(f::min),    table.list<float>(f::max)};
    const Table details = table.table(f::details);
    if (!details) return result;
    if (table.code(f::details_kind) != field::blockwise_details) {
      unsupported("a tensor is quantised other than by tensor, by channel, or in blocks");
    }
    result.blocks = {details.integer(field::blockwise::scales),
                     details.integer(field::blockwise::zero_points),
                     details.integer(field::blockwise::block_size),
                     details.integers(field::blockwise::block_shape)};
    return result;
  }

  EditableTensor tensor(const Table& table) const {
    namespace f = field::tensor;
    if (table.integer(f::external_buffer) != 0) {
      unsupported("tensor '{}' has its weights in another file", table.string(f::name));
    }
    EditableTensor result{table.string(f::name),
                          static_cast<TypeCode>(table.code(f::type)),
                          table.integers(f::shape),
                          table.integers(f::shape_signature),
                          buffer(table.scalar<uint32_t>(f::buffer)),
                          quantisation(table.table(f::quantisation)),
                          table.flag(f::is_variable)};
    result.rest = FlatObject::copy_of(table, tensor_layout(),
                                      {f::name, f::type, f::shape, f::shape_signature, f::buffer,
                                       f::quantisation, f::is_variable});
    if (result.rest.has(f::sparsity)) result.sparsity = std::move(result.rest.table(f::sparsity));
    result.rest.erase(f::sparsity);
    return result;
  }

  EditableOperator op(const Table& table) const {
    namespace f = field::op;
    const Table& code = item_of(codes_, table.scalar<uint32_t>(f::code), "operator code");
    EditableOperator result{
        std::max(code.code(field::code::small_builtin), code.integer(field::code::builtin)),
        code.string(field::code::custom),
        code.integer(field::code::version, 1),
        table.list<int>(f::inputs),
        table.list<int>(f::outputs),
        table.code(f::options_type)};
    result.intermediates = table.list<int>(f::intermediates);
    result.custom_options = table.large_bytes(f::custom_options, f::custom_options_offset);
    table.spend(result.custom_options.size());
    result.rest =
        FlatObject::copy_of(table, operator_layout(),
                            {f::code, f::inputs, f::outputs, f::options_type, f::intermediates,
                             f::custom_options, f::custom_options_offset, f::custom_options_size});
    if (result.rest.has(f::options)) result.options = std::move(result.rest.table(f::options));
    result.rest.erase(f::options);
    return result;
  }

  std::vector<Table> codes_;
  std::vector<Table> buffers_;
};

void check_indices(const EditableSubgraph& subgraph) {
  const auto check = [&](const std::vector<int>& tensors, bool may_be_left_out) {
    for (const int tensor : tensors) {
      if (tensor != no_tensor || !may_be_left_out) item_of(subgraph.tensors, tensor, "tensor");
    }
  };
  check(subgraph.inputs, false);
  check(subgraph.outputs, false);
  for (const EditableOperator& op : subgraph.operators) {
    check(op.inputs, true);
    check(op.outputs, false);
    check(op.intermediates, true);
  }
  for (const EditableTensor& tensor : subgraph.tensors) {
    if (const auto& blocks = tensor.quantisation.blocks)
      check({blocks->scales, blocks->zero_points}, true);
  }
}

EditableSignature read_signature_def(const Table& table, const EditableModel& model) {
  EditableSignature signature{table.string(field::signature::key),
                              table.integer(field::signature::subgraph)};
  const EditableSubgraph& subgraph = item_of(model.subgraphs, signature.subgraph, "subgraph");
  const auto ports = [&](int list) {
    std::vector<EditableSignature::Port> result;
    for (const Table& port : table.tables(list)) {
      result.push_back(
          {port.string(field::tensor_map::name), port.integer(field::tensor_map::tensor)});
      item_of(subgraph.tensors, result.back().tensor, "tensor");
    }
    return result;
  };
  signature.inputs = ports(field::signature::inputs);
  signature.outputs = ports(field::signature::outputs);
  return signature;
}

}  // namespace

EditableModel EditableModel::read(const Bytes& file) {
  namespace f = field::model;
  FlatFile flat(file, "TFLite");
  const Table root = Table::root(flat);
  const FormReader reader(root);
  EditableModel model;
  for (const Table& table : root.tables(f::subgraphs))
    check_indices(model.subgraphs.emplace_back(reader.subgraph(table)));
  require(!model.subgraphs.empty(), "the TFLite file has no subgraph");
  for (const Table& table : root.tables(f::signatures))
    model.signatures.push_back(read_signature_def(table, model));
  for (const Table& entry : root.tables(f::metadata)) {
    model.metadata.push_back({entry.string(field::metadata::name),
                              reader.buffer(entry.scalar<uint32_t>(field::metadata::buffer))});
  }
  model.files = read_archive(file);
  // `metadata_buffer` is deprecated, and only repeats the buffers of `metadata`. No tensor uses the
  // external buffers, or reading it would have failed.
  model.rest =
      FlatObject::copy_of(root, {f::count, {FlatLayout::string(f::description)}},
                          {f::operator_codes, f::subgraphs, f::buffers, f::metadata_buffers,
                           f::metadata, f::signatures, f::external_groups, f::external_buffers});
  return model;
}

}  // namespace falconet::tflite
