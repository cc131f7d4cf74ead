// Decoder and Generation: the history of tokens, and the loop that extends it.

#include "falconet/decoder.hpp"

#include <algorithm>
#include <limits>
#include <mutex>

#include "decoder/cached_model.hpp"
#include "decoder/sampler.hpp"
#include "runtime/api_call.hpp"
#include "runtime/model.hpp"

namespace falconet {
namespace {

using namespace decoder;

DecoderOptions with_cancel_flag(DecoderOptions options, const std::atomic<bool>& flag) {
  options.session.cancel_flag = &flag;
  return options;
}

void suppress_tokens(std::span<float> logits, std::span<const Token> tokens) {
  for (const Token token : tokens) {
    // A tokeniser may know tokens that the model's vocabulary stops short of.
    if (token < std::ssize(logits)) logits[token] = -std::numeric_limits<float>::infinity();
  }
}

/// `vocabulary` is 0 if it isn't known.
void check_tokens(std::string_view role, std::span<const Token> tokens, int64_t vocabulary) {
  for (const Token token : tokens) {
    if (token < 0) {
      fail(Error::Kind::invalid_argument, "{} holds {}, but no token is negative", role, token);
    }
    if (vocabulary > 0 && token >= vocabulary) {
      fail(Error::Kind::invalid_argument,
           "{} holds the token {}, but the model has only {}; use the model's own tokeniser", role,
           token, vocabulary);
    }
  }
}

/// What one call of `generate` has still to do.
struct PendingGeneration {
  Sampler sampler;
  int64_t tokens_left = 0;
  std::vector<Token> stop_tokens;
  std::vector<Token> suppressed_tokens;
  /// Suppressed as well for the next token alone.
  std::vector<Token> suppressed_next;
};

}  // namespace

struct [[gnu::visibility("hidden")]] Decoder::Impl {
  Impl(const Export& files, const DecoderOptions& options)
      : budget(files.decoder.impl()->budget),
        settings(files.settings),
        callers_flag(options.session.cancel_flag),
        model(files, with_cancel_flag(options, is_cancelled), [this] { check_cancelled(); }) {}

  /// Runs a call that may change the history. If it fails, it takes back the tokens that it added.
  template <class Action>
  auto call(const Action& action) {
    const std::scoped_lock lock(mutex);
    is_cancelled = false;
    ++calls;
    kept_on_failure = history.size();
    try {
      return within(budget, action);
    } catch (...) {
      shorten(kept_on_failure);
      throw;
    }
  }

  void check_cancelled() const {
    if (is_cancelled || (callers_flag != nullptr && *callers_flag)) {
      fail(Error::Kind::cancelled, "the call was cancelled");
    }
  }

  void shorten(size_t length) {
    history.resize(std::min(length, history.size()));
    model.forget_from(std::ssize(history));
  }

  void check_room_for(size_t added) const {
    const int64_t limit = model.context_length();
    if (limit == 0 || static_cast<int64_t>(history.size() + added) <= limit) return;
    fail(Error::Kind::limit,
         "the context holds at most {} tokens, but the history has {} and {} more would follow; "
         "call `reset` or `truncate`, and give a shorter prompt",
         limit, history.size(), added);
  }

  void append(std::string_view role, std::span<const Token> tokens) {
    check_tokens(role, tokens, model.vocabulary());
    check_room_for(tokens.size());
    history.insert(history.end(), tokens.begin(), tokens.end());
  }

  /// Without settings, a model that runs out of positions fails in some layer of its own.
  template <class Action>
  auto explaining_overflow(const Action& action) {
    try {
      return action();
    } catch (const Error& error) {
      const bool is_range = std::string_view(error.what()).find("range") != std::string_view::npos;
      if (model.context_length() > 0 || !is_range) throw;
      fail(error.kind(),
           "{}. The history has {} tokens, and may have passed the model's context, whose length "
           "isn't known; pass `context_length` or `settings`",
           error.what(), history.size());
    }
  }

  void start_history(EncoderResults results) {
    history.clear();
    kept_on_failure = 0;
    model.set_encoder_results(std::move(results));
  }

  void read(std::span<const Token> prompt) {
    if (prompt.empty()) return;
    if (model.encoder() != nullptr) {
      check_tokens("the prompt", prompt, 0);
      return start_history(model.encoder()->run(prompt));
    }
    append("the prompt", prompt);
    explaining_overflow([&] { model.read(history); });
  }

  void read(const Tensor& features) {
    if (model.encoder() == nullptr) {
      fail(Error::Kind::invalid_argument,
           "the model has no encoder, so its prompt must be tokens, but it is {}{}",
           features.dtype(), features.shape());
    }
    start_history(model.encoder()->run(features));
  }

  void check_encoded() {
    if (model.encoder() == nullptr || model.has_encoder_results()) return;
    fail(Error::Kind::invalid_argument,
         "the encoder has had no input; give it to `generate` or `read` first");
  }

  Token detect_language() {
    check_tokens("'lang_to_id' in the settings", settings.languages, model.vocabulary());
    const std::span<const float> logits = model.next_logits(history);
    return *std::ranges::max_element(settings.languages, {}, [&](Token token) {
      return token < std::ssize(logits) ? logits[token] : std::numeric_limits<float>::lowest();
    });
  }

  void append_prefix(std::span<const Token> given) {
    if (!given.empty()) return append("`prefix`", given);
    if (settings.prefix.empty()) {
      fail(Error::Kind::invalid_argument,
           "no settings give the token that the decoder starts with; pass `prefix` to `generate`, "
           "or `settings` to the decoder");
    }
    for (const Token forced : settings.prefix) {
      const Token token = forced == detected_language ? detect_language() : forced;
      append("the settings' prefix", {&token, 1});
    }
  }

  PendingGeneration checked_generation(const GenerateOptions& options) {
    PendingGeneration made{Sampler(options), options.max_tokens.value_or(INT64_MAX),
                           options.stop_tokens.value_or(settings.stop_tokens),
                           options.suppressed_tokens.value_or(settings.suppressed_tokens)};
    check_tokens("`stop_tokens`", made.stop_tokens, 0);
    check_tokens("`suppressed_tokens`", made.suppressed_tokens, 0);
    if (made.tokens_left < 0) {
      fail(Error::Kind::invalid_argument, "`max_tokens` is {}, but can't be negative",
           made.tokens_left);
    }
    if (!options.max_tokens && made.stop_tokens.empty() && model.context_length() == 0) {
      fail(Error::Kind::invalid_argument,
           "nothing would end this generation, because no settings give a stop token; pass "
           "`max_tokens` or `stop_tokens`");
    }
    if (!options.prefix.empty() && model.encoder() == nullptr) {
      fail(Error::Kind::invalid_argument,
           "`prefix` is for encoder-decoder models; put those tokens in the prompt");
    }
    return made;
  }

  /// Returns the number of the call.
  template <class Prompt>
  uint64_t generate(const Prompt& prompt, const GenerateOptions& options) {
    return call([&] {
      PendingGeneration made = checked_generation(options);
      read(prompt);
      check_encoded();
      if (model.encoder() != nullptr && history.empty()) {
        append_prefix(options.prefix);
        if (!options.suppressed_tokens) made.suppressed_next = settings.suppressed_at_start;
      } else if (!options.prefix.empty()) {
        fail(Error::Kind::invalid_argument,
             "`prefix` starts a history, but this call continues one; call `truncate(0)` first");
      } else if (history.empty()) {
        fail(Error::Kind::invalid_argument,
             "the prompt and the history are both empty; give at least one token");
      }
      generation = std::move(made);
      return calls;
    });
  }

  std::optional<Token> next(uint64_t generating_call) {
    const std::scoped_lock lock(mutex);
    if (generating_call != calls || !generation) {
      fail(Error::Kind::invalid_argument,
           "this generation has been overtaken by a later call on its decoder; call `generate` "
           "with an empty prompt to go on");
    }
    PendingGeneration& pending = *generation;
    if (pending.tokens_left == 0) return std::nullopt;
    return within(budget, [&] {
      check_cancelled();
      check_room_for(1);
      const std::span<float> logits =
          explaining_overflow([&] { return model.next_logits(history); });
      suppress_tokens(logits, pending.suppressed_tokens);
      suppress_tokens(logits, pending.suppressed_next);
      const Token token = history.emplace_back(pending.sampler.choose(logits, history));
      pending.suppressed_next.clear();
      const bool stops = std::ranges::count(pending.stop_tokens, token) > 0;
      pending.tokens_left = stops ? 0 : pending.tokens_left - 1;
      return token;
    });
  }

  std::shared_ptr<Budget> budget;
  const Settings settings;
  /// Set by `cancel`, and cleared when the next call starts. The sessions watch it.
  std::atomic<bool> is_cancelled = false;
  /// SessionOptions::cancel_flag, which is therefore checked only between runs.
  const std::atomic<bool>* callers_flag;

  /// Guards all below.
  std::mutex mutex;
  CachedModel model;
  std::vector<Token> history;
  size_t kept_on_failure = 0;
  uint64_t calls = 0;
  std::optional<PendingGeneration> generation;
};

Decoder::Decoder(const std::filesystem::path& path, const DecoderOptions& options)
    : impl_(with_memory_errors(
          [&] { return std::make_shared<Impl>(open_export(path, options), options); })) {}

Decoder::Decoder(const Model& model, const DecoderOptions& options)
    : impl_(with_memory_errors(
          [&] { return std::make_shared<Impl>(export_of(model, options), options); })) {}

Decoder::Decoder(Decoder&&) noexcept = default;
Decoder& Decoder::operator=(Decoder&&) noexcept = default;
Decoder::~Decoder() = default;

Generation Decoder::generate(std::span<const Token> prompt, const GenerateOptions& options) {
  return {impl_, impl_->generate(prompt, options)};
}

Generation Decoder::generate(const Tensor& features, const GenerateOptions& options) {
  return {impl_, impl_->generate(features, options)};
}

void Decoder::read(std::span<const Token> prompt) {
  impl_->call([&] { impl_->read(prompt); });
}

void Decoder::read(const Tensor& features) {
  impl_->call([&] { impl_->read(features); });
}

Tensor Decoder::logits(std::span<const Token> tokens) {
  Impl& self = *impl_;
  return self.call([&] {
    if (tokens.empty()) fail(Error::Kind::invalid_argument, "`logits` needs at least one token");
    self.check_encoded();
    const int64_t first = std::ssize(self.history);
    self.append("`tokens`", tokens);
    return self.explaining_overflow([&] { return self.model.logits_from(self.history, first); });
  });
}

std::vector<Token> Decoder::history() const {
  const std::scoped_lock lock(impl_->mutex);
  return impl_->history;
}

void Decoder::truncate(int64_t length) {
  impl_->call([&] {
    if (length < 0 || length > std::ssize(impl_->history)) {
      fail(Error::Kind::invalid_argument,
           "the history has {} tokens, so it can't be truncated to {}", impl_->history.size(),
           length);
    }
    impl_->shorten(length);
  });
}

void Decoder::reset() {
  impl_->call([&] { impl_->start_history({}); });
}

int64_t Decoder::context_length() const { return impl_->model.context_length(); }
bool Decoder::has_encoder() const { return impl_->model.encoder() != nullptr; }
const std::vector<Token>& Decoder::stop_tokens() const { return impl_->settings.stop_tokens; }
void Decoder::cancel() noexcept { impl_->is_cancelled = true; }

std::optional<Token> Generation::next() {
  if (!decoder_) return std::nullopt;
  const std::optional<Token> token = decoder_->next(call_);
  if (!token) decoder_.reset();
  return token;
}

}  // namespace falconet
