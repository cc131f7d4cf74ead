#pragma once

#include "decoder/cache_layout.hpp"
#include "decoder/encoder.hpp"
#include "decoder/export_files.hpp"

namespace falconet::decoder {

/// Gives the logits for a history of tokens, whatever the style of the export. Its cache holds the
/// start of the history, and each call runs the model on the rest. A call that throws leaves the
/// cache valid for the tokens that it got through.
class CachedModel {
 public:
  /// `before_step` is called before each run, and may throw to end the call.
  CachedModel(const Export& files, const DecoderOptions& options,
              std::function<void()> before_step);
  CachedModel(const CachedModel&) = delete;
  CachedModel& operator=(const CachedModel&) = delete;

  /// Each is 0 if it isn't known.
  int64_t context_length() const { return context_length_; }
  int64_t vocabulary() const { return vocabulary_; }

  /// Null unless it is an encoder-decoder model.
  Encoder* encoder() { return encoder_ ? &*encoder_ : nullptr; }
  bool has_encoder_results() const { return static_cast<bool>(encoded_.output); }
  /// Forgets the history too.
  void set_encoder_results(EncoderResults results);

  /// Says that the next call's history may differ from the last one's after this many tokens.
  void forget_from(int64_t length);

  /// Brings the cache up to a history that isn't empty.
  void read(std::span<const Token> history);

  /// The logits for the token that follows the history. The caller may change them, and they last
  /// until the next call.
  std::span<float> next_logits(std::span<const Token> history);

  /// The logits after each token from `first` on, as [tokens, vocabulary].
  Tensor logits_from(std::span<const Token> history, int64_t first);

 private:
  /// A graph that takes tokens and gives logits.
  struct TokenGraph {
    Model model;
    Roles roles;
    /// It computes only the last position's logits.
    std::optional<StepRunner> runner;
    /// It computes them all, and is made when they are first asked for.
    std::optional<StepRunner> full_runner;
  };

  /// Which graph reads the next tokens, and how many of them.
  struct Choice {
    StepRunner* runner = nullptr;
    int64_t count = 0;
  };

  void open_graphs(const Export& files, const DecoderOptions& options);
  void open_signatures(const std::vector<std::string>& names, const Model& file,
                       const Settings& settings, const DecoderOptions& options);
  void check_encoder() const;
  void notify(const std::string& notice) const;

  Session session_for(const Model& model, const Roles& roles) const;
  StepRunner runner_for_last_position(const TokenGraph& graph) const;
  StepRunner& runner_of(TokenGraph& graph, bool needs_every_position);
  Choice choose(int64_t remaining, int64_t unscored);
  Choice choose_prefill(int64_t unscored);

  /// Whether a history's first run has a graph or a branch of its own.
  bool has_separate_first_step() const;
  bool has_cache() const;
  /// Makes the cache hold at most `length` tokens, all of them valid.
  void rewind(int64_t length);
  void clear_cache();
  /// Lengthens a cache that has spare rows, if it has too few for this many tokens.
  void make_room_for(int64_t tokens);
  void move_cache_to(Session& session);
  void keep_first_outputs(StepRunner& runner);

  /// Runs the tokens that the cache lacks. For each run that covers tokens from `first_scored` on,
  /// it calls `take` with the position of the first of those and their logits.
  using LogitsTaker = std::function<void(int64_t position, std::span<float> rows)>;
  void advance(std::span<const Token> history, int64_t first_scored, const LogitsTaker& take);

  SessionOptions session_options_;
  std::function<void()> before_step_;
  int64_t chunk_size_;
  int64_t context_length_;
  int64_t vocabulary_ = 0;

  TokenGraph main_;
  std::optional<TokenGraph> first_step_;
  /// They share the caches of `main_`. The narrowest is first.
  std::vector<StepRunner> prefills_;
  std::optional<Encoder> encoder_;
  CacheLayout layout_;
  /// See spare_rows.hpp. The cache has `cache_rows_` in all if so, and otherwise that is 0.
  bool has_spare_rows_ = false;
  int64_t cache_rows_ = 0;

  EncoderResults encoded_;
  /// The session whose state is the cache, or null if the cache has to be cleared before a run.
  Session* holder_ = nullptr;
  /// How many tokens the cache holds, and how many of those are known to be the history's.
  int64_t held_ = 0;
  int64_t valid_ = 0;
  /// Keeps the latest run's logits alive.
  Tensor scores_;
  /// The logits after the first `valid_` tokens, if they are known and nobody has been given them.
  std::span<float> unused_logits_;
};

}  // namespace falconet::decoder
