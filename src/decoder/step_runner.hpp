#pragma once

#include "decoder/roles.hpp"

namespace falconet::decoder {

/// What a decoder reads of the encoder's work. It lasts until the encoder runs again.
struct EncoderResults {
  Tensor output;
  /// The tokens or frames of the encoder's input.
  int64_t length = 0;
  /// By their `cache_id`.
  std::map<std::string, Tensor> cross_caches;
};

/// One run of a decoder.
struct Step {
  std::span<const Token> tokens;
  /// How many tokens the cache holds before it.
  int64_t start = 0;
  /// The rows of a cache that has spare ones, or 0. A padding mask is that wide.
  int64_t cache_rows = 0;
};

/// Runs one graph of a decoder: it makes the positions, mask and other inputs for a step's tokens.
class StepRunner {
 public:
  /// `capacity` is that of the CacheLayout.
  StepRunner(Session session, const Roles& roles, int64_t capacity);

  Session& session() { return session_; }

  /// The tokens that a run takes, or 0 for any number. Fewer are padded at the end.
  int64_t width() const { return width_; }

  void run(const Step& step, const EncoderResults& encoder);

  /// The latest run's logits as float32, with the vocabulary along the last axis. The next run
  /// writes over them.
  Tensor logits();

  /// Moves out the latest run's other outputs, by their `cache_id`.
  std::map<std::string, Tensor> take_outputs();

 private:
  void fill_input(size_t index, const Step& step, const EncoderResults& encoder);
  void fill_mask(size_t index, const Step& step, int64_t count);
  /// Gives the input its declared shape, with `last` for an open last axis, `rows` for an open axis
  /// before that, and 1 for any other.
  Tensor& shaped_input(size_t index, int64_t last, int64_t rows = 1);

  Session session_;
  int64_t capacity_;
  int64_t width_ = 0;
  /// The name of the open dimension that counts a step's tokens, or empty.
  std::string token_dimension_;
  size_t logits_index_ = 0;
  /// One for each of the session's inputs.
  std::vector<Role> roles_;
  std::vector<std::string> cache_ids_;
  std::vector<Tensor> inputs_;
  std::vector<Tensor> outputs_;
};

/// The tokens that one run of the model takes, or 0 for any number.
int64_t width_of(const Model& model, const Roles& roles);

/// Sets every element to a whole number, whatever the tensor's type.
void fill_with(Tensor& tensor, int64_t value);

/// The tensor in the type that the model declares. It is copied only if its type is another.
Tensor converted_for(const TensorInfo& info, const Tensor& tensor);

}  // namespace falconet::decoder
