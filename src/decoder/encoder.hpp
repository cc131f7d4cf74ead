#pragma once

#include "decoder/step_runner.hpp"

namespace falconet::decoder {

/// The encoder of an encoder-decoder model. It takes tokens or features, and perhaps a mask.
class Encoder {
 public:
  Encoder(const Model& model, const SessionOptions& options);

  EncoderResults run(std::span<const Token> tokens);
  EncoderResults run(const Tensor& features);

 private:
  const TensorInfo& source() const { return session_.inputs()[source_index_]; }
  EncoderResults run_on(const Tensor& input);

  Session session_;
  size_t source_index_ = 0;
};

}  // namespace falconet::decoder
