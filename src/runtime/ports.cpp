#include "runtime/ports.hpp"

#include <algorithm>

#include "base/call_context.hpp"
#include "runtime/names.hpp"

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

/// "'ids' [1, 5], 'past.0' and 59 more of [1, 3, 7, 64]". The rarest shapes come first, so that the
/// one input which differs from its many siblings is named.
std::string grouped_by_shape(std::span<const NamedShape> inputs) {
  std::map<Shape, size_t> counts;
  std::vector<const NamedShape*> firsts;
  for (const NamedShape& input : inputs) {
    if (counts[input.shape]++ == 0) firsts.push_back(&input);
  }
  std::ranges::stable_sort(firsts, {},
                           [&](const NamedShape* first) { return counts[first->shape]; });
  firsts.resize(std::min(firsts.size(), short_list_size));
  std::string list;
  size_t left = inputs.size();
  for (const NamedShape* first : firsts) {
    const size_t count = counts[first->shape];
    list += text("{}'{}'{} {}", list.empty() ? "" : ", ", first->name,
                 count == 1 ? "" : text(" and {} more of", count - 1), first->shape);
    left -= count;
  }
  return left == 0 ? list : text("{}, and {} of other shapes", list, left);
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

Type type_of(const TensorInfo& info, const Shape& shape) {
  return {ElementType{info.dtype, info.quantisation ? share(*info.quantisation) : nullptr}, shape};
}

void check_input_count(const std::vector<TensorInfo>& inputs, size_t given) {
  if (given == inputs.size()) return;
  std::vector<std::string_view> names;
  for (const TensorInfo& info : inputs) names.push_back(info.name);
  fail(Error::Kind::invalid_argument, "{} {} given, but the model needs {}{}", given,
       given == 1 ? "input is" : "inputs are", inputs.size(),
       names.empty() ? "" : ": " + list_of(names));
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

void fail_on_shapes(std::span<const NamedShape> inputs, std::string_view cause) {
  constexpr size_t most_before_cause = 4;
  if (inputs.size() > most_before_cause) {
    fail(Error::Kind::invalid_argument, "{}. So the model can't run on {}", cause,
         grouped_by_shape(inputs));
  }
  std::string list;
  for (const auto& [name, shape] : inputs) {
    list += text("{}'{}' {}", list.empty() ? "" : ", ", name, shape);
  }
  fail(Error::Kind::invalid_argument, "the model can't run on {}: {}", list, cause);
}

}  // namespace falconet
