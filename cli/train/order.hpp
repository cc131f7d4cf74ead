#pragma once

// Seeded choices of samples, which are the same with every compiler and standard library.

#include "train/data.hpp"

namespace falconet::cli {

using Indices = std::vector<size_t>;

/// 0, 1, ... count - 1.
Indices all_of(size_t count);

/// The order for an epoch, counted from 1.
Indices shuffled(Indices indices, uint64_t seed, int64_t epoch);

/// The samples to train on, and that `share` of them to validate on, taken evenly from each class.
std::pair<Indices, Indices> split(const Samples& samples, double share, uint64_t seed);

}  // namespace falconet::cli
