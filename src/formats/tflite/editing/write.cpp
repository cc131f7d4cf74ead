// EditableModel::write.

#include <tuple>

#include "formats/tflite/editable_model.hpp"
#include "formats/tflite/editing/archive.hpp"
#include "formats/tflite/editing/fields.hpp"

namespace falconet::tflite {
namespace {

/// What the schema asks of a buffer's data.
constexpr size_t buffer_alignment = 16;
/// Weights beyond this follow the FlatBuffer, which leaves room in its 2 GB for the graph.
constexpr size_t most_inline_bytes = size_t{1800} << 20;

uint64_t aligned_for_buffer(uint64_t size) {
  return (size + buffer_alignment - 1) / buffer_alignment * buffer_alignment;
}

std::vector<int32_t> narrowed(const Shape& shape) { return {shape.begin(), shape.end()}; }

/// Makes the tables of a form, and numbers its buffers and operator codes as it meets them.
class FormWriter {
 public:
  uint32_t buffer(const Bytes& data) {
    if (data.size() == 0) return 0;
    const auto [found, is_new] =
        buffer_indices_.try_emplace({data.data(), data.size()}, buffers.size());
    if (is_new) buffers.push_back(data);
    return found->second;
  }

  FlatObject subgraph(const EditableSubgraph& given) {
    namespace f = field::subgraph;
    FlatObject table = given.rest;
    std::vector<FlatObject>& tensors = table.tables(f::tensors);
    for (const EditableTensor& it : given.tensors) tensors.push_back(tensor(it));
    std::vector<FlatObject>& operators = table.tables(f::operators);
    for (const EditableOperator& it : given.operators) operators.push_back(op(it));
    table.set_list(f::inputs, given.inputs).set_list(f::outputs, given.outputs);
    return table;
  }

  std::vector<Bytes> buffers{Bytes()};
  std::vector<FlatObject> codes;

 private:
  static FlatObject quantisation(const EditableQuantisation& given) {
    namespace f = field::quantisation;
    FlatObject table;
    if (!given.min.empty()) table.set_list(f::min, given.min);
    if (!given.max.empty()) table.set_list(f::max, given.max);
    if (!given.scales.empty()) table.set_list(f::scales, given.scales);
    if (!given.zero_points.empty()) table.set_list(f::zero_points, given.zero_points);
    if (given.axis != 0) table.set<int32_t>(f::axis, given.axis);
    if (!given.blocks) return table;
    FlatObject& details =
        table.set<uint8_t>(f::details_kind, field::blockwise_details)
            .table(f::details)
            .set<int32_t>(field::blockwise::scales, given.blocks->scales)
            .set<int32_t>(field::blockwise::zero_points, given.blocks->zero_points)
            .set<int32_t>(field::blockwise::block_size, given.blocks->block_size);
    if (!given.blocks->block_shape.empty()) {
      details.set_list(field::blockwise::block_shape, narrowed(given.blocks->block_shape));
    }
    return table;
  }

  FlatObject tensor(const EditableTensor& given) {
    namespace f = field::tensor;
    FlatObject table = given.rest;
    table.set_string(f::name, given.name).set_list(f::shape, narrowed(given.shape));
    table.set(f::type, given.type).set(f::buffer, buffer(given.data));
    if (!given.shape_signature.empty())
      table.set_list(f::shape_signature, narrowed(given.shape_signature));
    if (given.is_variable) table.set(f::is_variable, true);
    if (given.sparsity) table.table(f::sparsity) = *given.sparsity;
    table.table(f::quantisation) = quantisation(given.quantisation);
    return table;
  }

  uint32_t code(const EditableOperator& given) {
    const auto [found, is_new] =
        code_indices_.try_emplace({given.code, given.custom_code, given.version}, codes.size());
    if (!is_new) return found->second;
    FlatObject& table = codes.emplace_back();
    table.set(field::code::small_builtin, static_cast<int8_t>(std::min(given.code, INT8_MAX)))
        .set<int32_t>(field::code::builtin, given.code)
        .set<int32_t>(field::code::version, given.version);
    if (!given.custom_code.empty()) table.set_string(field::code::custom, given.custom_code);
    return found->second;
  }

  FlatObject op(const EditableOperator& given) {
    namespace f = field::op;
    FlatObject table = given.rest;
    table.set(f::code, code(given));
    table.set_list(f::inputs, given.inputs).set_list(f::outputs, given.outputs);
    if (given.options_type != 0) {
      table.set(f::options_type, static_cast<uint8_t>(given.options_type));
      table.table(f::options) = given.options;
    }
    if (!given.intermediates.empty()) table.set_list(f::intermediates, given.intermediates);
    if (given.custom_options.size() > 0)
      table.set_bytes(f::custom_options, given.custom_options, 1, buffer_alignment);
    return table;
  }

  std::map<std::pair<const std::byte*, size_t>, uint32_t> buffer_indices_;
  std::map<std::tuple<int, std::string, int>, uint32_t> code_indices_;
};

FlatObject signature_table(const EditableSignature& signature) {
  FlatObject table;
  table.set_string(field::signature::key, signature.key)
      .set<int32_t>(field::signature::subgraph, signature.subgraph);
  const auto add = [&](int list, const std::vector<EditableSignature::Port>& ports) {
    std::vector<FlatObject>& items = table.tables(list);
    for (const auto& [name, tensor] : ports) {
      items.emplace_back()
          .set_string(field::tensor_map::name, name)
          .set<int32_t>(field::tensor_map::tensor, tensor);
    }
  };
  add(field::signature::inputs, signature.inputs);
  add(field::signature::outputs, signature.outputs);
  return table;
}

/// TFLite Micro's offline plan is a version, a subgraph, a count of tensors and then each one's
/// offset. It refuses a model whose plan has another count, and plans for itself without one.
bool is_stale_memory_plan(const MetadataEntry& entry, const EditableModel& model) {
  int32_t header[3] = {};
  if (entry.name != "OfflineMemoryAllocation" || entry.data.size() < sizeof(header)) return false;
  std::memcpy(header, entry.data.data(), sizeof(header));
  int64_t tensors = 0;
  for (const EditableSubgraph& subgraph : model.subgraphs) tensors += std::ssize(subgraph.tensors);
  return header[2] != tensors;
}

Bytes with_inline_buffers(FlatObject& root, const std::vector<Bytes>& buffers) {
  for (const Bytes& data : buffers) {
    FlatObject& table = root.tables(field::model::buffers).emplace_back();
    if (data.size() > 0) table.set_bytes(field::buffer::data, data, 1, buffer_alignment);
  }
  return root.serialise("TFL3");
}

Bytes with_trailing_buffers(FlatObject& root, const std::vector<Bytes>& buffers) {
  std::vector<FlatObject>& tables = root.tables(field::model::buffers);
  tables.resize(buffers.size());
  const auto place_from = [&](uint64_t offset) {
    for (size_t i = 1; i < buffers.size(); ++i) {
      tables[i].set(field::buffer::offset, offset);
      tables[i].set<uint64_t>(field::buffer::size, buffers[i].size());
      offset = aligned_for_buffer(offset + buffers[i].size());
    }
    return offset;
  };
  // The offsets depend on the FlatBuffer's size, but its size doesn't depend on them.
  place_from(0);
  Bytes file = Bytes::zeros(place_from(aligned_for_buffer(root.serialise("TFL3").size())));
  const Bytes graph = root.serialise("TFL3");
  std::ranges::copy(graph.span(), file.data());
  for (size_t i = 1; i < buffers.size(); ++i) {
    std::ranges::copy(buffers[i].span(),
                      file.data() + tables[i].scalar<uint64_t>(field::buffer::offset));
  }
  return file;
}

}  // namespace

Bytes EditableModel::write() const {
  namespace f = field::model;
  FormWriter writer;
  FlatObject root = rest;
  for (const EditableSubgraph& it : subgraphs)
    root.tables(f::subgraphs).push_back(writer.subgraph(it));
  for (const EditableSignature& it : signatures)
    root.tables(f::signatures).push_back(signature_table(it));
  for (const MetadataEntry& entry : metadata) {
    if (is_stale_memory_plan(entry, *this)) continue;
    root.tables(f::metadata)
        .emplace_back()
        .set_string(field::metadata::name, entry.name)
        .set(field::metadata::buffer, writer.buffer(entry.data));
  }
  root.tables(f::operator_codes) = std::move(writer.codes);

  size_t weight_bytes = 0;
  for (const Bytes& data : writer.buffers) weight_bytes += data.size();
  Bytes flat = weight_bytes <= most_inline_bytes ? with_inline_buffers(root, writer.buffers)
                                                 : with_trailing_buffers(root, writer.buffers);
  const std::string archive = write_archive(files, flat.size());
  if (archive.empty()) return flat;
  Bytes file = Bytes::allocate(flat.size() + archive.size());
  std::ranges::copy(flat.span(), file.data());
  std::ranges::copy(archive, file.as<char>() + flat.size());
  return file;
}

}  // namespace falconet::tflite
