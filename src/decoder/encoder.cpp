#include "decoder/encoder.hpp"

#include <algorithm>

#include "base/dtype.hpp"
#include "base/error.hpp"

namespace falconet::decoder {
namespace {

bool is_encoder_mask(const TensorInfo& info) { return info.name.ends_with("mask"); }

}  // namespace

Encoder::Encoder(const Model& model, const SessionOptions& options) : session_(model, options) {
  const std::vector<TensorInfo>& inputs = session_.inputs();
  const int64_t sources = std::ssize(inputs) - std::ranges::count_if(inputs, is_encoder_mask);
  if (sources != 1 || session_.outputs().empty()) {
    unsupported(
        "the encoder has {} inputs besides its mask and {} outputs, but must take only tokens or "
        "features, and give an output",
        sources, session_.outputs().size());
  }
  source_index_ = std::ranges::find_if_not(inputs, is_encoder_mask) - inputs.begin();
}

EncoderResults Encoder::run(std::span<const Token> tokens) {
  if (!is_integer(source().dtype) || source().quantisation) {
    fail(Error::Kind::invalid_argument,
         "the encoder's input '{}' is {}, so give it an array of features rather than tokens",
         source().name, source().dtype);
  }
  Tensor input(source().dtype, {1, std::ssize(tokens)});
  for (int64_t i = 0; i < std::ssize(tokens); ++i) {
    store_integer(input.data(), input.dtype(), i, tokens[i]);
  }
  return run_on(input);
}

EncoderResults Encoder::run(const Tensor& features) {
  if (is_integer(source().dtype) && !source().quantisation) {
    fail(Error::Kind::invalid_argument, "the encoder takes tokens, but was given {}{}",
         features.dtype(), features.shape());
  }
  if (!features || !is_float(features.dtype())) {
    fail(Error::Kind::invalid_argument, "the features must be a tensor of floats");
  }
  Shape shape = features.shape();
  if (source().shape && source().shape->size() == shape.size() + 1) shape.insert(shape.begin(), 1);
  if (shape.size() < 2 || shape[0] != 1) {
    fail(Error::Kind::invalid_argument, "the features are {}, but a decoder takes a batch of one",
         shape);
  }
  return run_on(converted_for(source(), Tensor::view(features.data(), features.dtype(), shape)));
}

EncoderResults Encoder::run_on(const Tensor& input) {
  std::vector<Tensor> inputs;
  for (const TensorInfo& info : session_.inputs()) {
    if (is_encoder_mask(info)) {
      fill_with(inputs.emplace_back(info.dtype, Shape{1, input.shape()[1]}), 1);
    } else {
      inputs.push_back(input);
    }
  }
  const std::vector<Tensor> outputs = session_.run(inputs);
  EncoderResults results{.output = outputs[0], .length = input.shape()[1]};
  for (size_t i = 0; i < outputs.size(); ++i) {
    results.cross_caches[cache_id(session_.outputs()[i].name)] = outputs[i];
  }
  return results;
}

}  // namespace falconet::decoder
