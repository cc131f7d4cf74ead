#pragma once

// Seeded shuffling and splitting of samples, which give the same results with every standard
// library.

#include "train/data.hpp"

namespace falconet::cli {

using Indices = std::vector<size_t>;

/// 0, 1, ... count - 1.
Indices index_range(size_t count);

/// Shuffles the indices for an epoch. Epochs are counted from 1.
Indices shuffled(Indices indices, uint64_t seed, int64_t epoch);

/// Returns the indices to train on, and those to validate on. The latter are `share` of the
/// samples, stratified by class.
std::pair<Indices, Indices> split(const Samples& samples, double share, uint64_t seed);

}  // namespace falconet::cli
