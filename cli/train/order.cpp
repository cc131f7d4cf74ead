#include "train/order.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "elements.hpp"

namespace falconet::cli {

Indices index_range(size_t count) {
  Indices indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

Indices shuffled(Indices indices, uint64_t seed, int64_t epoch) {
  // The standard fixes what the engine gives, but not what std::shuffle does with it.
  std::seed_seq words{seed, seed >> 32, static_cast<uint64_t>(epoch)};
  std::mt19937_64 engine(words);
  for (size_t left = indices.size(); left > 1; --left) {
    std::swap(indices[left - 1], indices[engine() % left]);
  }
  return indices;
}

std::pair<Indices, Indices> split(const Samples& samples, double share, uint64_t seed) {
  Indices order = shuffled(index_range(samples.size()), seed, 0);
  if (samples.targets.size() == samples.size()) {
    std::vector<double> labels = real_values(samples.targets, {});
    std::ranges::replace_if(labels, [](double label) { return std::isnan(label); }, 0);
    std::ranges::stable_sort(order, {}, [&](size_t index) { return labels[index]; });
  }
  // Unless none is wanted, at least one sample is held out, and one is always kept.
  const size_t count = order.size();
  const auto wanted = static_cast<size_t>(std::lround(share * static_cast<double>(count)));
  const size_t held = std::min(std::max<size_t>(wanted, share > 0), count - 1);
  std::pair<Indices, Indices> parts;
  for (size_t i = 0; i < count; ++i) {
    ((i + 1) * held / count > i * held / count ? parts.second : parts.first).push_back(order[i]);
  }
  std::ranges::sort(parts.first);
  std::ranges::sort(parts.second);
  return parts;
}

}  // namespace falconet::cli
