#include "quantise/samples.hpp"

#include <algorithm>
#include <cstring>

#include "base/dtype.hpp"
#include "base/error.hpp"
#include "runtime/model.hpp"
#include "runtime/ports.hpp"

namespace falconet::quantiser {
namespace {

void check_finite(const Tensor& tensor, const TensorInfo& input) {
  if (!is_float(tensor.dtype())) return;
  for (int64_t i = 0; i < std::ssize(tensor); ++i) {
    const double value = load_real(tensor.data(), tensor.dtype(), i);
    if (std::isfinite(value)) continue;
    fail(Error::Kind::invalid_argument,
         "input '{}' holds {}, but the data must be finite: mend or remove that sample", input.name,
         std::isnan(value) ? "NaN" : "an infinity");
  }
}

bool are_identical(const Tensor& a, const Tensor& b) {
  return a.shape() == b.shape() &&
         (a.size() == 0 || std::memcmp(a.data(), b.data(), a.byte_size()) == 0);
}

/// Whether it has one value throughout, or is a picture of one colour.
bool is_blank(const Tensor& tensor) {
  const auto* bytes = static_cast<const std::byte*>(tensor.data());
  const size_t width = size_of(tensor.dtype()), size = tensor.size();
  const auto repeats = [&](size_t start, size_t count, size_t period) {
    return count <= period || std::memcmp(bytes + start * width, bytes + (start + period) * width,
                                          (count - period) * width) == 0;
  };
  if (repeats(0, size, 1)) return true;
  const Shape& shape = tensor.shape();
  if (shape.size() < 3) return false;
  if (shape.back() <= 4 && size > 4 && repeats(0, size, shape.back())) return true;
  const size_t plane = shape.back() * shape[shape.size() - 2];
  if (plane == 1 || size / plane > 4) return false;
  for (size_t start = 0; start < size; start += plane) {
    if (!repeats(start, plane, 1)) return false;
  }
  return true;
}

}  // namespace

ExampleData::Sample load_checked(const ExampleData& data, size_t index, const Model& model,
                                 std::string_view purpose) {
  ExampleData::Sample sample = data.load(index);
  try {
    check_input_count(model.inputs(), sample.inputs.size());
    for (size_t i = 0; i < sample.inputs.size(); ++i) {
      check_input(model.inputs()[i], sample.inputs[i], model.impl()->source);
      check_finite(sample.inputs[i], model.inputs()[i]);
    }
    if (std::ranges::all_of(sample.inputs, [](const Tensor& x) { return x.size() == 0; }))
      fail(Error::Kind::invalid_argument, "its inputs are empty");
  } catch (const Error& error) {
    fail(error.kind(), "{} sample {}: {}", purpose, index, error.what());
  }
  return sample;
}

std::vector<Tensor> converted_inputs(std::vector<Tensor> inputs, const Model& from,
                                     const Model& to) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    const TensorInfo& wanted = to.inputs()[i];
    if (wanted.dtype != from.inputs()[i].dtype)
      inputs[i] = quantise(inputs[i], wanted.dtype, wanted.quantisation);
  }
  return inputs;
}

void VariationCheck::add(const std::vector<Tensor>& inputs) {
  if (count_++ == 0) {
    for (const Tensor& input : inputs) first_.push_back(input.clone());
  }
  varies_ = varies_ || !std::ranges::equal(inputs, first_, are_identical);
}

void VariationCheck::finish(const SessionOptions& options) const {
  if (varies_) return;
  if (std::ranges::all_of(first_, is_blank)) {
    fail(Error::Kind::invalid_argument,
         "the calibration data is constant, so it says nothing of the model's ranges: give "
         "examples of its real inputs");
  }
  if (options.log) {
    options.log(text("{}, so the ranges may clip other inputs: give a hundred varied examples",
                     count_ == 1 ? "there is only one calibration sample"
                                 : "the calibration samples are all the same"));
  }
}

}  // namespace falconet::quantiser
