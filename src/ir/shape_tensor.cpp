#include "ir/shape_tensor.hpp"

#include <algorithm>

namespace falconet {
namespace {

/// The integer type that has the same bits.
DType word_type(DType dtype) {
  if (!is_float(dtype)) return dtype;
  return size_of(dtype) == 2 ? DType::int16 : size_of(dtype) == 4 ? DType::int32 : DType::int64;
}

}  // namespace

SharedOp ShapeTensor::rebound(const SymIntUpdate& update) const {
  auto op = std::make_shared<ShapeTensor>(*this);
  std::ranges::for_each(op->words, update);
  return op;
}

const ShapeTensor* shape_tensor_of(Value value) {
  return value && value.producer() != nullptr ? value.producer()->as<ShapeTensor>() : nullptr;
}

Shape words_of(const Type& type, const Bytes& elements) {
  Shape words(type.size());
  for (int64_t i = 0; i < std::ssize(words); ++i) {
    words[i] = load_integer(elements.data(), word_type(type.dtype), i);
  }
  return words;
}

Bytes elements_of(const Type& type, const Shape& words) {
  Bytes elements = Bytes::allocate(words.size() * size_of(type.dtype));
  for (int64_t i = 0; i < std::ssize(words); ++i) {
    store_integer(elements.data(), word_type(type.dtype), i, words[i]);
  }
  return elements;
}

std::optional<SymShape> sym_words_of(Value value) {
  if (const ShapeTensor* tensor = shape_tensor_of(value)) return tensor->words;
  if (!value.is_constant() || value.size() > ShapeTensor::max_size ||
      value.dtype() == DType::complex64) {
    return std::nullopt;
  }
  return words_of(value.type(), value.bytes());
}

Value Graph::shape_tensor(Type type, SymShape words) {
  type.shape = Shape(type.shape);
  const bool can_track = words.size() <= ShapeTensor::max_size;
  if (!words.is_symbolic() || !can_track) {
    Bytes elements = elements_of(type, words);
    return constant(std::move(type), Constant::stored(std::move(elements)));
  }
  auto op = std::make_shared<ShapeTensor>();
  op->type = type;
  op->words = std::move(words);
  return append(std::move(op), {}, {std::move(type)}).front();
}

}  // namespace falconet
