// Implements decoder.h over the C++ Decoder.

#include <mutex>

#include "api/c_support.hpp"
#include "falconet/decoder.h"
#include "platform/paths.hpp"

struct falconet_decoder {
  falconet::Decoder decoder;

  std::mutex mutex;
  std::optional<falconet::Generation> generation;
  /// What `falconet_decoder_logits` and `falconet_decoder_history` last returned.
  falconet::Tensor logits;
  std::vector<falconet::Token> history;
};

namespace falconet {
namespace {

std::span<const Token> token_span(const falconet_token* tokens, size_t count, const char* name) {
  return {count > 0 ? not_null(tokens, name) : tokens, count};
}

/// Null means that the list isn't given.
std::optional<std::vector<Token>> token_list(const falconet_token* tokens, size_t count,
                                             const char* name) {
  if (tokens == nullptr && count == 0) return std::nullopt;
  const std::span<const Token> given = token_span(tokens, count, name);
  return std::vector(given.begin(), given.end());
}

DecoderOptions decoder_options(const falconet_decoder_options* given) {
  const falconet_decoder_options options = read_options(given);
  DecoderOptions result{.session = session_options(options.session),
                        .context_length = options.context_length,
                        .chunk_size = options.chunk_size,
                        .model = model_options(options.model)};
  if (options.cache_dtype != nullptr) result.cache_dtype = options.cache_dtype;
  if (options.settings != nullptr) result.settings = path_from_utf8(options.settings);
  if (options.encoder != nullptr) result.encoder = options.encoder->model;
  for (size_t i = 0; i < options.role_count; ++i) {
    const falconet_role& it = not_null(options.roles, "roles")[i];
    result.roles[not_null(it.name, "roles.name")] = not_null(it.role, "roles.role");
  }
  return result;
}

GenerateOptions generate_options(const falconet_generate_options* given) {
  const falconet_generate_options options = read_options(given);
  GenerateOptions result{
      .top_k = options.top_k,
      .stop_tokens = token_list(options.stop_tokens, options.stop_token_count, "stop_tokens"),
      .suppressed_tokens = token_list(options.suppressed_tokens, options.suppressed_token_count,
                                      "suppressed_tokens")};
  if (options.max_tokens != 0) result.max_tokens = options.max_tokens;
  if (options.temperature != 0) result.temperature = static_cast<float>(options.temperature);
  if (options.top_p != 0) result.top_p = static_cast<float>(options.top_p);
  if (options.repetition_penalty != 0) {
    result.repetition_penalty = static_cast<float>(options.repetition_penalty);
  }
  if (options.seed != nullptr) result.seed = *options.seed;
  const std::span<const Token> prefix = token_span(options.prefix, options.prefix_count, "prefix");
  result.prefix.assign(prefix.begin(), prefix.end());
  return result;
}

template <class Work>
falconet_status with_decoder(falconet_decoder* decoder, const Work& work) {
  return status_of([&] {
    const std::lock_guard lock(not_null(decoder, "decoder")->mutex);
    work(*decoder);
  });
}

}  // namespace
}  // namespace falconet

using namespace falconet;

falconet_status falconet_decoder_open(const char* path, const falconet_decoder_options* options,
                                      falconet_decoder** decoder) {
  return status_of([&] {
    *not_null(decoder, "decoder") = nullptr;
    *decoder = new falconet_decoder{
        Decoder(path_from_utf8(not_null(path, "path")), decoder_options(options))};
  });
}

falconet_status falconet_decoder_create(const falconet_model* model,
                                        const falconet_decoder_options* options,
                                        falconet_decoder** decoder) {
  return status_of([&] {
    *not_null(decoder, "decoder") = nullptr;
    const Model& source = not_null(model, "model")->model;
    *decoder = new falconet_decoder{Decoder(source, decoder_options(options))};
  });
}

void falconet_decoder_free(falconet_decoder* decoder) { delete decoder; }

falconet_status falconet_decoder_read(falconet_decoder* decoder, const falconet_token* prompt,
                                      size_t count) {
  return with_decoder(decoder, [&](falconet_decoder& self) {
    self.decoder.read(token_span(prompt, count, "prompt"));
  });
}

falconet_status falconet_decoder_read_features(falconet_decoder* decoder,
                                               const falconet_tensor* features) {
  return with_decoder(decoder, [&](falconet_decoder& self) {
    Tensor view;
    bind_view(view, *not_null(features, "features"), "features");
    self.decoder.read(view);
  });
}

falconet_status falconet_decoder_generate(falconet_decoder* decoder, const falconet_token* prompt,
                                          size_t count, const falconet_generate_options* options) {
  return with_decoder(decoder, [&](falconet_decoder& self) {
    self.generation.reset();
    self.generation =
        self.decoder.generate(token_span(prompt, count, "prompt"), generate_options(options));
  });
}

falconet_status falconet_decoder_next(falconet_decoder* decoder, falconet_token* token) {
  return with_decoder(decoder, [&](falconet_decoder& self) {
    *not_null(token, "token") = FALCONET_NO_TOKEN;
    expect(self.generation.has_value(),
           "no generation has started; call `falconet_decoder_generate` first");
    if (self.generation) *token = self.generation->next().value_or(FALCONET_NO_TOKEN);
  });
}

falconet_status falconet_decoder_logits(falconet_decoder* decoder, const falconet_token* tokens,
                                        size_t count, falconet_tensor* logits) {
  return with_decoder(decoder, [&](falconet_decoder& self) {
    *not_null(logits, "logits") = {};
    self.logits = self.decoder.logits(token_span(tokens, count, "tokens"));
    *logits = c_view_of(self.logits);
  });
}

falconet_status falconet_decoder_history(falconet_decoder* decoder, const falconet_token** tokens,
                                         size_t* count) {
  return with_decoder(decoder, [&](falconet_decoder& self) {
    self.history = self.decoder.history();
    *not_null(tokens, "tokens") = self.history.data();
    *not_null(count, "count") = self.history.size();
  });
}

falconet_status falconet_decoder_truncate(falconet_decoder* decoder, int64_t length) {
  return with_decoder(decoder, [&](falconet_decoder& self) { self.decoder.truncate(length); });
}

falconet_status falconet_decoder_reset(falconet_decoder* decoder) {
  return with_decoder(decoder, [](falconet_decoder& self) { self.decoder.reset(); });
}

int64_t falconet_decoder_context_length(const falconet_decoder* decoder) {
  return decoder != nullptr ? decoder->decoder.context_length() : 0;
}

void falconet_decoder_cancel(falconet_decoder* decoder) {
  if (decoder != nullptr) decoder->decoder.cancel();
}
