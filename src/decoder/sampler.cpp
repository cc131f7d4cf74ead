#include "decoder/sampler.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/error.hpp"

namespace falconet::decoder {
namespace {

constexpr float no_logit = -std::numeric_limits<float>::infinity();
constexpr size_t logits_in_block = 128;

/// Ignores NaN in `x`. Written this way, it is one instruction on x86.
template <class Floats>
Floats higher_of(Floats x, Floats highest) {
  return x > highest ? x : highest;
}

/// A compiler won't vectorise a maximum of floats by itself, because of NaN. Vectors of four are in
/// every CPU's baseline, and four of those hide the instruction's latency.
float block_maximum(std::span<const float> block) {
  using Four = float __attribute__((vector_size(16)));
  const auto load = [&](size_t at) {
    Four four;
    std::memcpy(&four, block.data() + at, sizeof four);
    return four;
  };
  Four a{no_logit, no_logit, no_logit, no_logit};
  Four b = a;
  Four c = a;
  Four d = a;
  size_t at = 0;
  for (; at + 16 <= block.size(); at += 16) {
    a = higher_of(load(at), a);
    b = higher_of(load(at + 4), b);
    c = higher_of(load(at + 8), c);
    d = higher_of(load(at + 12), d);
  }
  a = higher_of(higher_of(a, b), higher_of(c, d));
  float highest = higher_of(higher_of(a[0], a[1]), higher_of(a[2], a[3]));
  for (; at < block.size(); ++at) highest = higher_of(block[at], highest);
  return highest;
}

std::span<const float> block_at(std::span<const float> logits, size_t block) {
  const size_t first = block * logits_in_block;
  return logits.subspan(first, std::min(logits_in_block, logits.size() - first));
}

void check_option(bool holds, std::string_view name, double value, std::string_view range) {
  if (!holds)
    fail(Error::Kind::invalid_argument, "`{}` is {:g}, but must be {}", name, value, range);
}

}  // namespace

Sampler::Sampler(const GenerateOptions& options)
    : temperature_(options.temperature.value_or(options.top_k > 0 || options.top_p < 1 ? 1 : 0)),
      top_k_(options.top_k),
      top_p_(options.top_p),
      repetition_penalty_(options.repetition_penalty),
      bits_(options.seed || temperature_ == 0 ? options.seed.value_or(0) : std::random_device()()) {
  check_option(temperature_ >= 0 && std::isfinite(temperature_), "temperature", temperature_,
               "positive, or 0 for the likeliest token");
  check_option(top_k_ >= 0, "top_k", static_cast<double>(top_k_), "positive, or 0 for all tokens");
  check_option(top_p_ > 0 && top_p_ <= 1, "top_p", top_p_, "above 0 and at most 1");
  check_option(repetition_penalty_ > 0 && std::isfinite(repetition_penalty_), "repetition_penalty",
               repetition_penalty_, "positive, and 1 for none");
}

Token Sampler::choose(std::span<float> logits, std::span<const Token> history) {
  if (repetition_penalty_ != 1) penalise(logits, history);
  block_maxima_.resize((logits.size() + logits_in_block - 1) / logits_in_block);
  float highest = no_logit;
  size_t best_block = 0;
  for (size_t block = 0; block < block_maxima_.size(); ++block) {
    block_maxima_[block] = block_maximum(block_at(logits, block));
    if (block_maxima_[block] <= highest) continue;
    highest = block_maxima_[block];
    best_block = block;
  }
  if (highest == no_logit) {
    fail(Error::Kind::invalid_argument,
         "no token can be chosen, because every logit is suppressed or NaN; if the model "
         "overflows, keep its precision and `cache_dtype` at float32");
  }
  if (temperature_ == 0 || std::isinf(highest)) {
    const std::span<const float> block = block_at(logits, best_block);
    return static_cast<Token>(&*std::ranges::find(block, highest) - logits.data());
  }
  gather_candidates(logits, highest);
  keep_top_k();
  for (Candidate& it : candidates_) it.weight = std::exp((it.logit - highest) / temperature_);
  keep_top_p();
  return draw();
}

/// All the logits are read before any is written, so a token that recurs is penalised once.
void Sampler::penalise(std::span<float> logits, std::span<const Token> history) {
  const auto is_scored = [&](Token token) { return static_cast<size_t>(token) < logits.size(); };
  scores_.clear();
  for (const Token token : history) scores_.push_back(is_scored(token) ? logits[token] : 0);
  for (size_t i = 0; i < history.size(); ++i) {
    if (!is_scored(history[i])) continue;
    logits[history[i]] =
        scores_[i] > 0 ? scores_[i] / repetition_penalty_ : scores_[i] * repetition_penalty_;
  }
}

/// Skips the blocks that can hold no candidate. At least k logits reach the k-th highest of the
/// blocks' maxima, so top-k keeps none below that.
void Sampler::gather_candidates(std::span<const float> logits, float highest) {
  // A million tokens that are each this unlikely hold less than a millionth of the probability.
  constexpr float least_log_weight = -28;
  float least =
      std::max(highest + least_log_weight * temperature_, std::numeric_limits<float>::lowest());
  if (top_k_ > 0 && top_k_ <= std::ssize(block_maxima_)) {
    scores_ = block_maxima_;
    std::ranges::nth_element(scores_, scores_.begin() + top_k_ - 1, std::greater());
    least = std::max(least, scores_[top_k_ - 1]);
  }
  candidates_.clear();
  for (size_t block = 0; block < block_maxima_.size(); ++block) {
    if (block_maxima_[block] < least) continue;
    for (const float& logit : block_at(logits, block)) {
      if (logit >= least)
        candidates_.push_back({logit, 0, static_cast<Token>(&logit - logits.data())});
    }
  }
}

void Sampler::drop_less_likely_than(Candidate last) {
  std::erase_if(candidates_, [&](const Candidate& it) { return is_likelier(last, it); });
}

void Sampler::keep_top_k() {
  if (top_k_ == 0 || top_k_ >= std::ssize(candidates_)) return;
  ranked_ = candidates_;
  std::ranges::nth_element(ranked_, ranked_.begin() + top_k_ - 1, is_likelier);
  drop_less_likely_than(ranked_[top_k_ - 1]);
}

double Sampler::total_weight() const {
  double total = 0;
  for (const Candidate& it : candidates_) total += it.weight;
  return total;
}

/// Finds the last token that is kept by halving: if the likelier half of a range holds the weight
/// that is still needed, that token is there, and otherwise it is in the other half.
void Sampler::keep_top_p() {
  if (top_p_ == 1) return;
  const double total = total_weight();
  double needed = top_p_ * total;
  // Tokens lighter than this together hold less than what is left out, so none of them is kept.
  const double least = (total - needed) / static_cast<double>(candidates_.size());
  std::erase_if(candidates_, [&](const Candidate& it) { return it.weight < least; });
  ranked_ = candidates_;
  auto first = ranked_.begin();
  auto end = ranked_.end();
  while (end - first > 1) {
    const auto middle = first + (end - first) / 2;
    std::nth_element(first, middle, end, is_likelier);
    double weight = 0;
    for (auto it = first; it != middle; ++it) weight += it->weight;
    if (weight >= needed) {
      end = middle;
    } else {
      needed -= weight;
      first = middle;
    }
  }
  drop_less_likely_than(*first);
}

/// The results of std::uniform_real_distribution would differ between standard libraries.
Token Sampler::draw() {
  double left = static_cast<double>(bits_() >> 11) * 0x1p-53 * total_weight();
  for (const Candidate& it : candidates_) {
    left -= it.weight;
    if (left < 0) return it.token;
  }
  return candidates_.back().token;
}

}  // namespace falconet::decoder
