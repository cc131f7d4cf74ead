// The sampler against a plain sort, on vocabularies that end within a block and within a vector.

#include "decoder/sampler.hpp"

#include <gmock/gmock.h>

#include <set>

#include "support/errors.hpp"

namespace falconet::decoder {
namespace {

using ::testing::HasSubstr;

/// Few enough values that many are equal.
std::vector<float> coarse_logits(size_t size, std::mt19937& random) {
  std::vector<float> logits(size);
  for (float& logit : logits) logit = static_cast<float>(random() % 2000) / 16 - 150;
  return logits;
}

/// The tokens that top-k and then top-p keep.
std::set<Token> kept_by_sorting(const std::vector<float>& logits, const GenerateOptions& options) {
  std::vector<std::pair<float, Token>> ranked;
  for (const float logit : logits) ranked.emplace_back(-logit, ranked.size());
  std::ranges::sort(ranked);
  if (options.top_k > 0) ranked.resize(std::min<size_t>(options.top_k, ranked.size()));
  const auto weight = [&](float negated) { return std::exp(double{ranked[0].first} - negated); };
  double total = 0;
  for (const auto& [negated, token] : ranked) total += weight(negated);
  std::set<Token> kept;
  double sum = 0;
  for (const auto& [negated, token] : ranked) {
    if (sum < options.top_p * total) kept.insert(token);
    sum += weight(negated);
  }
  return kept;
}

TEST(Sampler, GreedyTakesTheFirstOfTheHighestAndIgnoresNaN) {
  std::mt19937 random(0);
  for (const size_t size : {1, 3, 16, 127, 128, 129, 1000, 50'257}) {
    for (int trial = 0; trial < 10; ++trial) {
      std::vector<float> logits = coarse_logits(size, random);
      const auto best = static_cast<size_t>(std::ranges::max_element(logits) - logits.begin());
      for (size_t i = trial; i < size; i += 7) logits[i] = i == best ? logits[i] : NAN;
      EXPECT_EQ(Sampler({}).choose(logits, {}), static_cast<Token>(best)) << size;
    }
  }
}

TEST(Sampler, DrawsExactlyTheTokensThatASortKeeps) {
  std::mt19937 random(0);
  for (const size_t size : {5, 130, 1001}) {
    for (const auto& [top_k, top_p] : {std::pair(1, 1.0F), {3, 1.0F}, {9, 0.55F}, {0, 0.45F}}) {
      std::vector<float> logits = coarse_logits(size, random);
      // Raising the best few close together makes each of them likely enough to be drawn.
      for (int i = 0; i < 12; ++i) logits[random() % size] = static_cast<float>(random() % 4) / 7;
      const GenerateOptions options{.top_k = top_k, .top_p = top_p, .seed = 0};
      Sampler sampler(options);
      std::set<Token> drawn;
      for (int draw = 0; draw < 200; ++draw) drawn.insert(sampler.choose(logits, {}));
      EXPECT_EQ(drawn, kept_by_sorting(logits, options)) << size << " " << top_k << " " << top_p;
    }
  }
}

TEST(Sampler, ExtremeLogitsAndTemperatures) {
  for (const float temperature : {0.0F, 1e-40F, 1.0F, 3e38F}) {
    Sampler sampler({.temperature = temperature, .top_p = 0.9F, .seed = 0});
    std::vector<float> logits{-INFINITY, NAN, -3e38F};
    EXPECT_EQ(sampler.choose(logits, {}), 2);
    logits = {1, INFINITY, 2};
    EXPECT_EQ(sampler.choose(logits, {}), 1);
    logits = {NAN, -INFINITY};
    EXPECT_THAT(testing::error_of([&] { sampler.choose(logits, {}); }), HasSubstr("NaN"));
  }
}

}  // namespace
}  // namespace falconet::decoder
