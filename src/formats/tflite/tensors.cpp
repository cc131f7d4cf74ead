#include "formats/tflite/tensors.hpp"

#include <array>
#include <cmath>

#include "formats/declared_types.hpp"
#include "formats/reading.hpp"
#include "formats/tflite/schema.hpp"
#include "formats/tflite/sparse_weights.hpp"

namespace falconet::tflite {
namespace {

struct TensorType {
  std::string_view name;
  std::optional<DType> dtype;
  /// Set where several elements are packed into a byte.
  int bits = 0;
};

constexpr int resource_code = 13;
/// QuantizationDetails.BlockwiseQuantization
constexpr int blockwise_code = 2;

/// In the order of their codes.
constexpr auto tensor_types = std::to_array<TensorType>({
    {"float32", DType::float32},
    {"float16", DType::float16},
    {"int32", DType::int32},
    {"uint8", DType::uint8},
    {"int64", DType::int64},
    {"string"},
    {"bool", DType::boolean},
    {"int16", DType::int16},
    {"complex64", DType::complex64},
    {"int8", DType::int8},
    {"float64", DType::float64},
    {"complex128"},
    {"uint64", DType::uint64},
    {"resource", DType::int32},
    {"variant"},
    {"uint32", DType::uint32},
    {"uint16", DType::uint16},
    {"int4", DType::int8, 4},
    {"bfloat16", DType::bfloat16},
    {"int2", DType::int8, 2},
    {"uint4", DType::uint8, 4},
    {"float8_e4m3fn"},
    {"float8_e5m2"},
});

const TensorType& tensor_type(int code) {
  if (code >= std::ssize(tensor_types)) unsupported("its type, number {}, is unknown", code);
  const TensorType& type = tensor_types[code];
  if (!type.dtype) unsupported("its type, {}, isn't supported", type.name);
  return type;
}

/// Returns null where the file's scales have no meaning. Converters leave scales on floats and on
/// indices, and kernels use an integer bias as it is, whatever its scale says.
SharedQuantisation read_quantisation(const Table& table, const Type& type, bool is_constant) {
  if (!is_integer(type.dtype) || (is_constant && size_of(type.dtype) > 2)) return nullptr;
  std::vector<float> scales = table.list<float>(field::quantisation::scales);
  if (scales.empty() || (!is_constant && scales.size() == 1 && scales[0] == 0)) return nullptr;
  std::ranges::replace(scales, 0.0F, formats::negligible_scale);

  std::vector<int64_t> int64_zero_points = table.list<int64_t>(field::quantisation::zero_points);
  if (int64_zero_points.size() <= 1) {
    int64_zero_points.resize(scales.size(), int64_zero_points.empty() ? 0 : int64_zero_points[0]);
  }
  std::vector<int32_t> zero_points;
  for (const int64_t zero : int64_zero_points) {
    require(zero == static_cast<int32_t>(zero), "the zero point {} is out of range", zero);
    zero_points.push_back(static_cast<int32_t>(zero));
  }
  // Some converters give a bias the `quantized_dimension` of its weights, which a vector doesn't
  // have.
  const int axis = type.rank() == 1 ? 0 : table.integer(field::quantisation::axis);
  return share({std::move(scales), std::move(zero_points), axis});
}

/// `block_shape` takes precedence over the older `block_size`, which cuts only the last axis.
Shape block_shape_of(const Table& details, const Shape& shape) {
  Shape block = details.integers(field::blockwise::block_shape);
  if (!block.empty() || shape.empty()) return block;
  block.assign(shape.size(), 1);
  block.back() = details.integer(field::blockwise::block_size);
  return block;
}

SharedConstant read_elements(const Bytes& data, const TensorType& stored, int64_t count) {
  const DType dtype = *stored.dtype;
  if (stored.bits != 0)
    return ops::widen_sub_bytes(Constant::stored(data), count, stored.bits, dtype);
  const size_t size = count * size_of(dtype);
  require(data.size() >= size, "it has {} bytes, but {} elements of {} need {}", data.size(), count,
          dtype, size);
  return stored_elements(data.slice(0, size), dtype);
}

}  // namespace

Tensors::Tensors(const Table& subgraph, Buffers& buffers, SchemaNotices& notices)
    : buffers_(buffers),
      notices_(notices),
      tables_(subgraph.tables(field::subgraph::tensors)),
      read_(tables_.size()),
      marks_ranks_(std::ranges::any_of(
          tables_, [](const Table& tensor) { return tensor.flag(field::tensor::has_rank); })) {}

std::string Tensors::name(int64_t index) const { return table(index).string(field::tensor::name); }

bool Tensors::is_variable(int64_t index) const {
  return table(index).flag(field::tensor::is_variable);
}

bool Tensors::is_blockwise(int64_t index) const {
  const Table quantisation = table(index).table(field::tensor::quantisation);
  return quantisation.code(field::quantisation::details_kind) == blockwise_code;
}

const TensorData& Tensors::at(int64_t index) {
  const Table& tensor = table(index);
  try {
    if (!read_[index]) read_[index] = read(tensor);
  } catch (const Error& error) {
    fail(error.kind(), "tensor '{}': {}", name(index), error.what());
  }
  return *read_[index];
}

TensorData Tensors::read_plain(const Table& tensor) {
  const int code = tensor.code(field::tensor::type);
  const TensorType& stored = tensor_type(code);
  if (code == resource_code) return {{DType::int32, {}}, nullptr};
  Type type(*stored.dtype, tensor.integers(field::tensor::shape));
  if (tensor.integer(field::tensor::external_buffer) != 0) {
    unsupported("its weights are in another file. Convert the model with its weights inside");
  }
  // Buffer 0 is always empty, and may be missing.
  const auto buffer = tensor.scalar<uint32_t>(field::tensor::buffer);
  const Table holder = buffer == 0 ? Table() : item_of(buffers_.tables, buffer, "buffer");
  const Bytes data = holder.large_bytes(field::buffer::data, field::buffer::offset);
  const Table sparsity = tensor.table(field::tensor::sparsity);
  if (data.size() == 0 && !sparsity) {
    if (stored.bits != 0) unsupported("its type, {}, is supported only for weights", stored.name);
    std::ranges::replace(type.shape, -1, 1);
    return {type, nullptr};
  }

  type.verify();
  const size_t bits = stored.bits != 0 ? stored.bits : 8 * size_of(type.dtype);
  const int64_t count =
      sparsity ? static_cast<int64_t>(8 * data.size() / bits) : int64_t{type.size()};
  SharedConstant& elements = buffers_.constants[{data.data(), data.size(), code, count}];
  if (!elements) elements = read_elements(data, stored, count);
  if (buffers_.counted.insert(elements.get()).second) {
    const bool is_index =
        size_of(type.dtype) >= 4 && is_integer(type.dtype) &&
        tensor.table(field::tensor::quantisation).bytes(field::quantisation::scales).size() == 0;
    if (!is_index) buffers_.parameters += count;
  }
  return {type, sparsity ? densified(elements, type, sparsity) : elements};
}

TensorData Tensors::read(const Table& tensor) {
  TensorData plain = read_plain(tensor);
  const Table quantisation = tensor.table(field::tensor::quantisation);
  const Table details = quantisation.table(field::quantisation::details);
  notices_.check_fields("a tensor", tensor, field::tensor::count);
  notices_.check_fields("a tensor's quantisation", quantisation, field::quantisation::count);
  if (!details || !is_integer(plain.type.dtype)) {
    plain.type.quantisation =
        read_quantisation(quantisation, plain.type, plain.contents != nullptr);
    plain.type.verify();
    return plain;
  }

  if (quantisation.code(field::quantisation::details_kind) != blockwise_code || !plain.contents) {
    unsupported("it is quantised other than by tensor, by channel, or as weights in blocks");
  }
  notices_.check_fields("a tensor's blockwise quantisation", details, field::blockwise::count);
  const TensorData scales = read_plain(table(details.integer(field::blockwise::scales)));
  require(scales.contents != nullptr, "the scales of its blocks aren't constant");
  const int zero_points = details.integer(field::blockwise::zero_points);
  return ops::dequantise_blocks(plain, scales,
                                zero_points < 0 ? TensorData() : read_plain(table(zero_points)),
                                block_shape_of(details, plain.type.shape));
}

TensorInfo Tensors::info(int64_t index, bool is_input) {
  const Type& type = at(index).type;
  TensorInfo info{name(index), type.dtype};
  if (type.is_quantised()) info.quantisation = *type.quantisation;

  const Table& tensor = table(index);
  Shape shape = tensor.integers(field::tensor::shape_signature);
  if (shape.size() != type.shape.size()) shape = tensor.integers(field::tensor::shape);
  for (int64_t& extent : shape) extent = std::max<int64_t>(extent, -1);
  const bool has_rank =
      !shape.empty() || tensor.flag(field::tensor::has_rank) || (is_input && !marks_ranks_);
  if (has_rank) info.shape = std::move(shape);
  return info;
}

bool Tensors::is_supported(int64_t index) {
  try {
    at(index);
    return true;
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::unsupported) throw;
    return false;
  }
}

std::string_view Tensors::type_name(int64_t index) const {
  const int code = table(index).code(field::tensor::type);
  return code < std::ssize(tensor_types) ? tensor_types[code].name : "unknown type";
}

}  // namespace falconet::tflite
