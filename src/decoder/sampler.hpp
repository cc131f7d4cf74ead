#pragma once

#include <random>

#include "falconet/decoder.hpp"

namespace falconet::decoder {

/// Chooses tokens from logits. As in `transformers`, the repetition penalty applies first, and then
/// the temperature, top-k and top-p. Its time is linear in the vocabulary, since nothing is sorted.
class Sampler {
 public:
  /// Throws Error for an option that is out of range.
  explicit Sampler(const GenerateOptions& options);

  /// It changes the logits. A token whose logit is NaN or minus infinity is never chosen, and it
  /// throws Error if no other is left. Of equal logits, the first counts as the likeliest.
  Token choose(std::span<float> logits, std::span<const Token> history);

 private:
  struct Candidate {
    float logit = 0;
    /// Its probability, relative to that of the likeliest token.
    float weight = 0;
    Token token = 0;
  };

  static bool is_likelier(const Candidate& a, const Candidate& b) {
    return a.logit > b.logit || (a.logit == b.logit && a.token < b.token);
  }

  void penalise(std::span<float> logits, std::span<const Token> history);
  void gather_candidates(std::span<const float> logits, float highest);
  void keep_top_k();
  void keep_top_p();
  void drop_less_likely_than(Candidate last);
  double total_weight() const;
  Token draw();

  float temperature_;
  int64_t top_k_;
  float top_p_;
  float repetition_penalty_;
  std::mt19937_64 bits_;

  /// The highest logit in each block of the vocabulary.
  std::vector<float> block_maxima_;
  /// In the order of their tokens, so that a seed gives the same draw with any standard library.
  std::vector<Candidate> candidates_;
  // Scratch storage.
  std::vector<Candidate> ranked_;
  std::vector<float> scores_;
};

}  // namespace falconet::decoder
