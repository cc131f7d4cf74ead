#pragma once

// Generates tokens from a language or speech model:
//
//     falconet::Decoder decoder("smollm2_int4/", {.session = {.threads = 2}});
//     for (const falconet::Token token : decoder.generate(prompt, {.max_tokens = 64})) ...

#include <filesystem>
#include <iterator>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "falconet/session.hpp"

namespace falconet {

/// A token's number in the model's vocabulary.
using Token = std::int32_t;

struct DecoderOptions {
  /// For the sessions that the decoder makes. `state` is needed only for caches whose names don't
  /// pair them, and `timeout` is for each run of the model. `log` must not call the decoder.
  SessionOptions session;
  /// The type of the KV cache: "float16", "float32" or "auto". That is float16 if the weights are
  /// quantised and fast math is on, and otherwise the file's own type.
  std::string cache_dtype = "auto";
  /// The most tokens that the history may hold. 0 takes it from the settings or the cache's size.
  std::int64_t context_length = 0;
  /// The most tokens of a prompt that one run reads, which bounds the working memory. 0 means 256.
  std::int64_t chunk_size = 0;
  /// The folder that holds genai_config.json, or config.json and generation_config.json. By
  /// default it is the model's folder, and a Model has no settings.
  std::filesystem::path settings;
  /// The roles of inputs and outputs whose names are unusual, by name: "tokens", "positions",
  /// "mask", "past_length", "total_length", "encoder_output", "encoder_mask" or "logits".
  std::map<std::string, std::string> roles;
  /// The encoder of an encoder-decoder model. By default it is found beside the decoder's file.
  std::optional<Model> encoder;
  /// For the files that the decoder opens, such as their `limits` and `weight_cache`.
  ModelOptions model;
};

struct GenerateOptions {
  /// Without it, only a stop token ends the generation.
  std::optional<std::int64_t> max_tokens;
  /// 0 is greedy: it always takes the likeliest token. That is the default, unless `top_k` or
  /// `top_p` is set, when the default is 1.
  std::optional<float> temperature;
  /// Samples from this many of the likeliest tokens. 0 means all.
  std::int64_t top_k = 0;
  /// Samples from the fewest of those tokens that hold this share of their probability.
  float top_p = 1;
  /// Divides the positive logits of the tokens in the history, and multiplies the negative ones.
  float repetition_penalty = 1;
  /// Makes sampling repeatable.
  std::optional<std::uint64_t> seed;
  /// A generation ends once it has given one of these. The default is the settings' end of text.
  std::optional<std::vector<Token>> stop_tokens;
  /// Tokens that are never chosen. The default is the settings' `suppress_tokens`, and for the
  /// first token its `begin_suppress_tokens` too.
  std::optional<std::vector<Token>> suppressed_tokens;
  /// The tokens with which an encoder-decoder's history starts. The default is the settings' start
  /// token and forced tokens, with Whisper's language detected.
  std::vector<Token> prefix;
};

class Generation;

/// Holds a *history* of tokens and its KV cache, and extends it. Every call continues that history.
/// A call that fails or is cancelled adds nothing to it. Calls from several threads are serialised.
class FALCONET_API Decoder {
 public:
  /// Opens the folder of an export, or one .onnx or .tflite file.
  explicit Decoder(const std::filesystem::path& path, const DecoderOptions& options = {});
  explicit Decoder(const Model& model, const DecoderOptions& options = {});
  Decoder(Decoder&&) noexcept;
  Decoder& operator=(Decoder&&) noexcept;
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  ~Decoder();

  /// Calls `read` on the prompt, which may be empty, and returns the tokens that follow it. Each is
  /// computed when it is asked for, and only then joins the history.
  Generation generate(std::span<const Token> prompt, const GenerateOptions& options = {});
  Generation generate(const Tensor& features, const GenerateOptions& options = {});

  /// Adds a prompt to the history. An encoder-decoder model instead gives it to the encoder, and
  /// starts a new history.
  void read(std::span<const Token> prompt);
  /// The same, for an encoder that takes features such as Whisper's spectrogram. They need no batch
  /// axis, and may be of any float type.
  void read(const Tensor& features);

  /// Adds tokens to the history, and returns float32 [tokens, vocabulary]. Each row holds the
  /// logits for the token that follows that one.
  Tensor logits(std::span<const Token> tokens);

  std::vector<Token> history() const;

  /// Keeps the first `length` tokens of the history.
  void truncate(std::int64_t length);

  /// Empties the history, and forgets the encoder's input.
  void reset();

  /// The most tokens that the history may hold, or 0 if that isn't known.
  std::int64_t context_length() const;

  /// Whether it is an encoder-decoder model.
  bool has_encoder() const;

  /// The default of `GenerateOptions::stop_tokens`.
  const std::vector<Token>& stop_tokens() const;

  /// Makes the call or generation in progress throw an Error of kind `cancelled`. Later ones run as
  /// usual. Any thread may call this, and so may a signal handler.
  void cancel() noexcept;

  /// Internal to Falconet.
  struct Impl;

 private:
  std::shared_ptr<Impl> impl_;
};

/// The tokens of one call of `Decoder::generate`, for a range-based `for` or for `next`. It may be
/// abandoned at any point. Using it after another call has changed the history is an error.
class FALCONET_API Generation {
 public:
  /// Computes a token, or returns nothing at the end. If the context is full, it throws an Error of
  /// kind `limit`.
  std::optional<Token> next();

  class Iterator {
   public:
    // NOLINTBEGIN(readability-identifier-naming): the standard library chose the names.
    using value_type = Token;
    using difference_type = std::ptrdiff_t;
    // NOLINTEND(readability-identifier-naming)

    explicit Iterator(Generation& generation) : generation_(&generation) { ++*this; }
    Token operator*() const { return token_.value_or(-1); }
    Iterator& operator++() {
      token_ = generation_->next();
      return *this;
    }
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t /*end*/) const { return !token_; }

   private:
    Generation* generation_;
    std::optional<Token> token_;
  };

  Iterator begin() { return Iterator(*this); }
  static std::default_sentinel_t end() { return {}; }

 private:
  friend class Decoder;
  Generation(std::shared_ptr<Decoder::Impl> decoder, std::uint64_t call)
      : decoder_(std::move(decoder)), call_(call) {}

  /// Null once the generation has ended.
  std::shared_ptr<Decoder::Impl> decoder_;
  std::uint64_t call_;
};

}  // namespace falconet
