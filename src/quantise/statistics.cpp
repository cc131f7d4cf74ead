#include "quantise/statistics.hpp"

#include <numeric>

namespace falconet::quantiser {
namespace {

/// The bins on each side of 0. A range fills at least half of one side, so each of its 256 steps
/// has four bins or more.
constexpr int64_t half_bins = 2048;

void add_value(ChannelStatistics& channel, float value) {
  channel.sum += value;
  channel.squares += double{value} * value;
  channel.least = std::min(channel.least, value);
  channel.most = std::max(channel.most, value);
}

}  // namespace

double Histogram::edge_of(int64_t bin) const {
  return static_cast<double>(bin - half_bins) * bin_width_;
}

void Histogram::widen_to(float magnitude) {
  if (counts_.empty()) {
    counts_.resize(2 * half_bins);
    bin_width_ = double{magnitude} / (half_bins - 1);
  }
  while (magnitude / bin_width_ > half_bins - 0.5) {
    std::vector<int64_t> merged(counts_.size());
    for (int64_t bin = 0; bin < 2 * half_bins; ++bin) merged[(bin + half_bins) / 2] += counts_[bin];
    counts_ = std::move(merged);
    bin_width_ *= 2;
  }
}

void Histogram::add(std::span<const float> values, const Range& range) {
  extremes_.include(range);
  const int64_t zeros = std::ranges::count(values, 0.F);
  zeros_ += zeros;
  if (zeros == std::ssize(values)) return;
  widen_to(std::max(-range.low, range.high));
  const double inverse = 1 / bin_width_;
  int64_t* counts = counts_.data();
  for (const float value : values) ++counts[static_cast<int64_t>(value * inverse + half_bins)];
  counts[half_bins] -= zeros;
}

Range Histogram::percentile_range(double percentile) const {
  if (counts_.empty()) return {};
  const auto total = static_cast<double>(std::accumulate(counts_.begin(), counts_.end(), zeros_));
  const auto allowed = static_cast<int64_t>(total * (100 - percentile) / 100);
  int64_t first = 0, last = 2 * half_bins - 1;
  for (int64_t clipped = counts_[first]; first < half_bins && clipped <= allowed;)
    clipped += counts_[++first];
  for (int64_t clipped = counts_[last]; last >= half_bins && clipped <= allowed;)
    clipped += counts_[--last];
  const Range range{std::max(extremes_.low, static_cast<float>(edge_of(first))),
                    std::min(extremes_.high, static_cast<float>(edge_of(last + 1)))};
  // In a tensor that is nearly all zeros, the few other values are what matters.
  return range.low < range.high ? range : extremes_;
}

double Histogram::squared_error(const Range& range) const {
  const double step = (double{range.high} - range.low) / 255;
  double total = 0;
  for (int64_t bin = 0; bin < 2 * half_bins; ++bin) {
    const double centre = edge_of(bin) + bin_width_ / 2;
    const double beyond = std::max({range.low - centre, centre - range.high, 0.0});
    total += static_cast<double>(counts_[bin]) * (beyond * beyond + step * step / 12);
  }
  return total;
}

Range Histogram::least_error_range() const {
  if (counts_.empty()) return {};
  Range best = extremes_;
  double least = squared_error(best);
  // The error is convex in each end, so each is drawn in for as long as that helps.
  for (bool has_moved = true; has_moved;) {
    has_moved = false;
    for (float Range::* end : {&Range::high, &Range::low}) {
      Range trial = best;
      trial.*end *= 0.97F;
      if (std::abs(trial.*end) < bin_width_) continue;
      if (const double error = squared_error(trial); error < least) {
        best = trial;
        least = error;
        has_moved = true;
      }
    }
  }
  return best;
}

bool TensorStatistics::add(const Tensor& tensor) {
  if (tensor.size() == 0) return true;
  const std::span<const float> values = tensor.values<float>();
  Range range;
  bool is_finite = true;
  for (const float value : values) {
    range.include({value, value});
    is_finite &= std::isfinite(value);
  }
  if (!is_finite) return false;
  histogram.add(values, range);
  if (layout.count == 0) return true;

  // The contraction has run on this tensor, so its shape suits the layout.
  const Shape& shape = tensor.shape();
  const int64_t size = std::ssize(values);
  const int64_t inner = layout.is_first ? size / shape[0] / layout.count : 1;
  ends_in_channels &= !layout.is_first && !shape.empty() && shape.back() == layout.count;
  channels.resize(layout.count);
  per_channel += size / layout.count;
  for (int64_t start = 0; start + layout.count * inner <= size;) {
    for (ChannelStatistics& channel : channels) {
      ChannelStatistics local = channel;
      for (const float value : values.subspan(start, inner)) add_value(local, value);
      channel = local;
      start += inner;
    }
  }
  return true;
}

}  // namespace falconet::quantiser
