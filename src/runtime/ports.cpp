#include "runtime/ports.hpp"

#include <algorithm>

#include "base/call_context.hpp"

namespace falconet {
namespace {

bool is_open(int64_t extent) { return extent < 0; }

/// "[?, 224, 224, 3]"
std::string declared_text(const Shape& shape) {
  std::string extents;
  for (const int64_t extent : shape) {
    extents += (extents.empty() ? "" : ", ") + (is_open(extent) ? "?" : std::to_string(extent));
  }
  return text("[{}]", extents);
}

}  // namespace

bool is_fixed(const TensorInfo& info) {
  return info.shape && std::ranges::none_of(*info.shape, is_open);
}

Shape default_shape(const TensorInfo& info) {
  Shape shape = info.shape.value();
  std::ranges::replace_if(shape, is_open, 1);
  return shape;
}

Type type_of(const TensorInfo& info, Shape shape) {
  return {ElementType{info.dtype, info.quantisation ? share(*info.quantisation) : nullptr},
          std::move(shape)};
}

void check_input_count(const std::vector<TensorInfo>& inputs, size_t given) {
  if (given == inputs.size()) return;
  std::string names;
  for (const TensorInfo& info : inputs) {
    names += text("{}'{}'", names.empty() ? ": " : ", ", info.name);
  }
  fail(Error::Kind::invalid_argument, "{} {} given, but the model needs {}{}", given,
       given == 1 ? "input is" : "inputs are", inputs.size(), names);
}

void check_input_shape(const TensorInfo& info, const Shape& shape, const ImportedModel& source) {
  if (std::ranges::any_of(shape, is_open) || std::ssize(shape) > limits().rank) {
    fail(Error::Kind::invalid_argument,
         "input '{}' has the shape {}, but needs at most {} dimensions, none of them negative",
         info.name, shape, limits().rank);
  }
  const auto allows = [](int64_t declared, int64_t given) {
    return is_open(declared) || declared == given;
  };
  if (!info.shape) return;
  const Shape& declared = *info.shape;
  const int batches = source.resizable_batch && declared.size() > 1 && declared[0] == 1 ? 1 : 0;
  const bool has_rank = shape.size() == declared.size();
  if (has_rank && (source.resizable || std::equal(declared.begin() + batches, declared.end(),
                                                  shape.begin() + batches, allows))) {
    return;
  }
  fail(Error::Kind::invalid_argument, "input '{}' has the shape {}, but the model needs {}{}",
       info.name, shape, declared_text(declared),
       has_rank && source.format == "tflite"
           ? ". To try that size, ask for it with --shape, or the model option `resizable`"
           : "");
}

void check_input(const TensorInfo& info, const Tensor& tensor, const ImportedModel& source) {
  if (!tensor) {
    fail(Error::Kind::invalid_argument, "input '{}' is missing: its Tensor has no storage",
         info.name);
  }
  if (tensor.dtype() != info.dtype) {
    fail(Error::Kind::invalid_argument, "input '{}' is {}, but the model needs {}: {} it first",
         info.name, tensor.dtype(), info.dtype,
         info.quantisation && is_float(tensor.dtype()) ? "quantise" : "convert");
  }
  check_input_shape(info, tensor.shape(), source);
}

}  // namespace falconet
