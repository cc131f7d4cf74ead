#include "delegate/model_writer.hpp"

#include <cstring>
#include <map>

#include "delegate/builtin_options.hpp"
#include "formats/tflite/schema.hpp"

namespace falconet::interop {
namespace {

namespace field = tflite::field;

/// Weights start at multiples of this, so that the importer needn't copy them to align them.
constexpr size_t weight_alignment = 64;

size_t aligned(size_t size) {
  return (size + weight_alignment - 1) / weight_alignment * weight_alignment;
}

int schema_type_of(const TfLiteTensor& tensor) {
  const bool is_known = tensor.type > 0 && tensor.type < std::ssize(tensor_types);
  // The importer would take a resource for the handle of one of its own variables.
  if (is_known && std::string_view(tensor_types[tensor.type].name) != "RESOURCE") {
    return tensor_types[tensor.type].schema_code;
  }
  throw Error(Error::Kind::unsupported,
              "the delegate doesn't take tensors of type " + std::to_string(tensor.type));
}

/// Writes the FlatBuffer of a model. The weights follow it in the file, as they do in models that
/// exceed a FlatBuffer's 2 GB.
class ModelWriter {
 public:
  ModelWriter(const TfLiteContext& context, const Fragment& fragment, size_t weights_start)
      : context_(context), weights_end_(weights_start) {
    write_model(fragment);
  }

  size_t flatbuffer_size() const { return builder_.GetSize(); }

  std::vector<std::byte> file() const {
    std::vector<std::byte> bytes(weights_end_);
    std::memcpy(bytes.data(), builder_.GetBufferPointer(), builder_.GetSize());
    for (const auto& [weight, buffer] : weights_) {
      std::memcpy(bytes.data() + buffer.offset, weight.first, weight.second);
    }
    return bytes;
  }

 private:
  struct Buffer {
    uint32_t number;
    size_t offset;
  };

  template <class T>
  struct Field {
    int number;
    T value;
  };

  template <class T>
  void add(const Field<T>& entry) {
    builder_.AddElement(slot_of(entry.number), entry.value);
  }
  template <class T>
  void add(const Field<flatbuffers::Offset<T>>& entry) {
    builder_.AddOffset(slot_of(entry.number), entry.value);
  }

  /// What a table refers to must be written before it, which evaluating the arguments does.
  template <class... T>
  TableOffset table(const Field<T>&... entries) {
    const auto start = builder_.StartTable();
    (add(entries), ...);
    return builder_.EndTable(start);
  }

  template <class T>
  TableOffset list(std::span<const T> items) {
    return builder_.CreateVector(items.data(), items.size()).Union();
  }
  template <class T>
  TableOffset list(const std::vector<T>& items) {
    return builder_.CreateVector(items).Union();
  }

  /// The file numbers only the tensors that it uses, in the order in which they are met.
  int number_of(int host_index) {
    if (host_index == absent_tensor) return absent_tensor;
    if (static_cast<size_t>(host_index) >= context_.tensors_size) {
      throw Error(Error::Kind::invalid_model, "it refers to a tensor that the graph lacks");
    }
    const auto [entry, is_new] = numbers_.emplace(host_index, host_indices_.size());
    if (is_new) host_indices_.push_back(host_index);
    return entry->second;
  }

  TableOffset tensor_list(std::span<const int> host_indices) {
    std::vector<int> numbers;
    for (const int index : host_indices) numbers.push_back(number_of(index));
    return list(numbers);
  }

  /// Tensors that share their bytes share a buffer. Buffer 0 is the empty one.
  uint32_t buffer_of(const TfLiteTensor& tensor) {
    if (!is_constant(tensor) || tensor.bytes == 0) return 0;
    if (tensor.data == nullptr) {
      throw Error(Error::Kind::unsupported, "the host hasn't loaded its weights");
    }
    const Buffer next{static_cast<uint32_t>(buffers_.size()), weights_end_};
    const auto [entry, is_new] = weights_.emplace(std::pair(tensor.data, tensor.bytes), next);
    if (is_new) {
      buffers_.push_back(table(Field{field::buffer::offset, uint64_t{next.offset}},
                               Field{field::buffer::offset + 1, uint64_t{tensor.bytes}}));
      weights_end_ += aligned(tensor.bytes);
    }
    return entry->second.number;
  }

  TableOffset write_affine(const TfLiteAffineQuantization& affine) {
    const std::span<const int> zero_points = items_of(affine.zero_point);
    return table(Field{field::quantisation::scales, list(items_of(affine.scale))},
                 Field{field::quantisation::zero_points,
                       list(std::vector<int64_t>(zero_points.begin(), zero_points.end()))},
                 Field{field::quantisation::axis, affine.quantized_dimension});
  }

  TableOffset write_blockwise(const TfLiteBlockwiseQuantization& blocks, bool has_block_shape) {
    constexpr uint8_t blockwise_details = 2;
    const TableOffset details =
        table(Field{field::blockwise::scales, number_of(blocks.scale)},
              Field{field::blockwise::zero_points, number_of(blocks.zero_point)},
              Field{field::blockwise::block_size, blocks.blocksize},
              Field{field::blockwise::block_shape,
                    list(items_of(has_block_shape ? blocks.block_shape : nullptr))});
    return table(Field{field::quantisation::details_kind, blockwise_details},
                 Field{field::quantisation::details, details});
  }

  TableOffset write_quantisation(const TfLiteQuantization& quantisation) {
    using enum TfLiteQuantizationType;
    if (quantisation.type == none) return {};
    if (quantisation.type == affine) {
      return write_affine(*static_cast<const TfLiteAffineQuantization*>(quantisation.params));
    }
    if (quantisation.type == blockwise || quantisation.type == blockwise_v2) {
      return write_blockwise(*static_cast<const TfLiteBlockwiseQuantization*>(quantisation.params),
                             quantisation.type == blockwise_v2);
    }
    throw Error(Error::Kind::unsupported, "the delegate doesn't know its kind of quantisation");
  }

  TableOffset write_sparsity(const TfLiteSparsity* sparsity) {
    if (sparsity == nullptr) return {};
    constexpr uint8_t int32_vector = 1;
    const auto indices = [&](const TfLiteIntArray* array) {
      return table(Field{0, list(items_of(array))});
    };
    std::vector<TableOffset> levels;
    for (const auto& level : std::span(sparsity->dim_metadata, sparsity->dim_metadata_size)) {
      levels.push_back(table(Field{field::level::format, static_cast<uint8_t>(level.format)},
                             Field{field::level::dense_size, level.dense_size},
                             Field{field::level::segments_kind, int32_vector},
                             Field{field::level::segments_kind + 1, indices(level.array_segments)},
                             Field{field::level::indices_kind, int32_vector},
                             Field{field::level::indices_kind + 1, indices(level.array_indices)}));
    }
    return table(Field{field::sparsity::traversal_order, list(items_of(sparsity->traversal_order))},
                 Field{field::sparsity::block_map, list(items_of(sparsity->block_map))},
                 Field{field::sparsity::levels, list(levels)});
  }

  TableOffset write_tensor(int host_index) {
    const TfLiteTensor& tensor = context_.tensors[host_index];
    const char* own_name = tensor.name == nullptr ? "" : tensor.name;
    const std::string name = tensor.is_variable ? state_name_of(host_index) : own_name;
    return table(Field{field::tensor::shape, list(items_of(tensor.dims))},
                 Field{field::tensor::type, static_cast<uint8_t>(schema_type_of(tensor))},
                 Field{field::tensor::buffer, buffer_of(tensor)},
                 Field{field::tensor::name, builder_.CreateString(name)},
                 Field{field::tensor::quantisation, write_quantisation(tensor.quantization)},
                 Field{field::tensor::is_variable, static_cast<uint8_t>(tensor.is_variable)},
                 Field{field::tensor::sparsity, write_sparsity(tensor.sparsity)},
                 Field{field::tensor::shape_signature, list(items_of(tensor.dims_signature))});
  }

  TableOffset write_operator(const HostNode& node, uint32_t code_number) {
    const bool is_custom = node.code == HostNode::custom_code;
    const std::span custom_options(static_cast<const uint8_t*>(node.node.custom_initial_data),
                                   is_custom ? node.node.custom_initial_data_size : 0);
    return table(Field{field::op::code, code_number},
                 Field{field::op::inputs, tensor_list(node.inputs())},
                 Field{field::op::outputs, tensor_list(node.outputs())},
                 Field{field::op::options,
                       is_custom ? TableOffset() : write_builtin_options(builder_, node)},
                 Field{field::op::custom_options, list(custom_options)},
                 Field{field::op::intermediates, tensor_list(items_of(node.node.intermediates))});
  }

  void write_model(const Fragment& fragment) {
    buffers_.push_back(table());
    std::vector<TableOffset> codes;
    std::vector<TableOffset> operators;
    for (const HostNode& node : fragment.nodes) {
      operators.push_back(write_operator(node, static_cast<uint32_t>(codes.size())));
      codes.push_back(table(Field{field::code::custom, builder_.CreateString(node.custom_name)},
                            Field{field::code::version, node.version},
                            Field{field::code::builtin, node.code}));
    }
    std::vector<int> results = fragment.outputs;
    results.insert(results.end(), fragment.variables.begin(), fragment.variables.end());
    const TableOffset inputs = tensor_list(fragment.inputs);
    const TableOffset outputs = tensor_list(results);

    // Writing weights that are quantised in blocks adds the tensors of their scales to the list.
    std::vector<TableOffset> tensors;
    while (tensors.size() < host_indices_.size()) {
      tensors.push_back(write_tensor(host_indices_[tensors.size()]));
    }
    const TableOffset subgraph =
        table(Field{field::subgraph::tensors, list(tensors)},
              Field{field::subgraph::inputs, inputs}, Field{field::subgraph::outputs, outputs},
              Field{field::subgraph::operators, list(operators)});
    constexpr uint32_t schema_version = 3;
    builder_.Finish(table(Field{field::model::version, schema_version},
                          Field{field::model::operator_codes, list(codes)},
                          Field{field::model::subgraphs, list(std::vector{subgraph})},
                          Field{field::model::buffers, list(buffers_)}),
                    "TFL3");
  }

  const TfLiteContext& context_;
  flatbuffers::FlatBufferBuilder builder_;
  /// The file's number for each of the host's tensors, and the reverse.
  std::map<int, int> numbers_;
  std::vector<int> host_indices_;
  std::vector<TableOffset> buffers_;
  /// By the address and the size of the host's bytes.
  std::map<std::pair<const void*, size_t>, Buffer> weights_;
  size_t weights_end_;
};

}  // namespace

Model model_of(const TfLiteContext& context, const Fragment& fragment,
               const ModelOptions& options) {
  // The FlatBuffer holds the weights' offsets, which depend on its size. Its size doesn't depend on
  // them, so a first pass finds it.
  const size_t weights_start = aligned(ModelWriter(context, fragment, 0).flatbuffer_size());
  return Model::from_bytes(ModelWriter(context, fragment, weights_start).file(), options);
}

std::string state_name_of(int tensor) { return "variable " + std::to_string(tensor); }

}  // namespace falconet::interop
