// Lowers RoiAlign. Its samples lie on a grid, so a bin reads every pair of some rows and some
// columns. Those are listed here, and the kernel pools the pixels along their channels.

#include <cmath>

#include "backends/cpu/lowerings.hpp"
#include "backends/cpu/parallel_step.hpp"
#include "backends/cpu/sampling/sampling_kernels.hpp"
#include "ops/sampling/roi_pooling.hpp"

namespace falconet::cpu {
namespace {

/// One spatial axis of a RoiAlign.
struct BinAxis {
  int64_t extent;
  /// The elements from one position to the next.
  int64_t stride;
  int64_t bins;
  /// The most samples that a bin takes.
  int64_t samples;

  int64_t most_taps() const { return 2 * samples; }
};

struct RoiAlignJob {
  void (*pool)(const SampledBin&);
  bool is_max;
  bool widens_small_regions;
  int64_t sampling_ratio;
  int64_t images;
  BinAxis rows;
  BinAxis columns;

  /// It holds the taps of one row of bins and of every column, and a list for each column.
  uint64_t scratch_size() const {
    return (rows.most_taps() + columns.bins * columns.most_taps()) * sizeof(BinTap) +
           columns.bins * sizeof(std::span<const BinTap>);
  }

  /// Lists the taps of bin `index` of a region that runs from `first` to `last`. The arithmetic is
  /// that of the op's decomposition, in which `std::max(x, bound)` keeps a NaN x.
  std::span<const BinTap> find_taps(const BinAxis& axis, float first, float last, int64_t index,
                                    BinTap* taps) const {
    const auto extent = static_cast<float>(axis.extent);
    const float bin = (widens_small_regions ? std::max(last - first, 1.0F) : last - first) /
                      static_cast<float>(axis.bins);
    const float start = first + static_cast<float>(index) * bin;
    const float count = sampling_ratio > 0 ? static_cast<float>(sampling_ratio) : std::ceil(bin);
    const float divisor = std::max(count, 1.0F);
    size_t listed = 0;
    const auto add = [&](int64_t position, float weight) {
      const BinTap tap{position < 0 || position >= axis.extent ? -1 : position * axis.stride,
                       is_max ? weight : weight / divisor};
      // Neighbouring samples often share a pixel, which a sum need read only once. A weight of zero
      // stays apart, since it makes NaN of an infinite pixel.
      for (size_t i = listed - std::min<size_t>(listed, 2); !is_max && i < listed; ++i) {
        if (taps[i].offset != tap.offset || (taps[i].weight == 0) != (tap.weight == 0)) continue;
        taps[i].weight += tap.weight;
        return;
      }
      taps[listed++] = tap;
    };
    for (int64_t i = 0; i == 0 || (i < axis.samples && static_cast<float>(i) < count); ++i) {
      const float at = start + (static_cast<float>(i) + 0.5F) * bin / divisor;
      const bool is_used = at >= -1 && at <= extent && count > 0;
      const float inside = std::min(std::max(at, 0.0F), extent - 1);
      const int64_t low = std::isnan(inside) ? 0 : static_cast<int64_t>(inside);
      const float fraction = inside - static_cast<float>(low);
      add(is_used ? low : -1, 1 - fraction);
      add(is_used ? low + 1 : -1, fraction);
    }
    return {taps, listed};
  }

  /// Pools some of the bins of one region.
  void pool_region(const Buffers& buffers, int64_t region, IndexRange bins) const {
    auto* const row_taps = reinterpret_cast<BinTap*>(buffers.scratch);
    BinTap* const column_taps = row_taps + rows.most_taps();
    auto* const lists = reinterpret_cast<std::span<const BinTap>*>(
        column_taps + columns.bins * columns.most_taps());
    const float* const corners = buffers.input<float>(1) + 4 * region;
    const int64_t image = buffers.input<int64_t>(2)[region];
    const bool has_image = image >= 0 && image < images;
    const int64_t channels = columns.stride;
    SampledBin bin{
        .image = buffers.input<float>(0) + (has_image ? image : 0) * rows.extent * rows.stride,
        .channels = channels,
        .result =
            buffers.output<float>() + (region * rows.bins * columns.bins + bins.begin) * channels};
    int64_t row = bins.begin / columns.bins;
    int64_t column = bins.begin % columns.bins;
    for (int64_t done = 0; done < bins.size(); ++done, bin.result += channels) {
      if (done == 0 || column == 0) {
        bin.rows = find_taps(rows, corners[1], corners[3], row, row_taps);
        for (size_t i = 0; !has_image && i < bin.rows.size(); ++i) row_taps[i].offset = -1;
      }
      if (done < columns.bins) {
        lists[column] = find_taps(columns, corners[0], corners[2], column,
                                  column_taps + column * columns.most_taps());
      }
      bin.columns = lists[column];
      pool(bin);
      if (++column < columns.bins) continue;
      column = 0;
      ++row;
    }
  }
};

}  // namespace

Refusal refuse_roi_align(const Node& node, Target /*target*/) {
  const Value x = node.inputs[0];
  if (x.dtype() != DType::float32) return "it pools regions only in float32";
  if (x.size() == 0 || x.dim(1) >= max_sampled_extent || x.dim(2) >= max_sampled_extent)
    return text("it has no kernel that samples {}", x.type());
  return std::nullopt;
}

void lower_roi_align(const Node& node, StepBuilder& builder) {
  const auto& op = *node.as<ops::RoiAlign>();
  const Shape& shape = node.inputs[0].shape();
  const auto& family = kernels<SamplingKernels>(builder.target.isa);
  const RoiAlignJob job{op.is_max ? family.max_bin : family.sum_bin,
                        op.is_max,
                        op.widens_small_regions,
                        op.sampling_ratio,
                        shape[0],
                        {shape[1], shape[2] * shape[3], op.bins[0], op.most_samples[0]},
                        {shape[2], shape[3], op.bins[1], op.most_samples[1]}};
  const int64_t region_bins = op.bins[0] * op.bins[1];
  const int64_t bins = node.inputs[1].dim(0) * region_bins;
  const double bin_ns =
      time_for(job.rows.most_taps() * job.columns.most_taps(),
               time_for(ceil_div(shape[3], builder.target.lanes()), tuning::sampled_vector_ns));
  add_parallel_step(builder, node, "roi align", {bins, time_for(bins, bin_ns), job.scratch_size()},
                    [job, region_bins](const Buffers& buffers, IndexRange share) {
                      for (int64_t at = share.begin; at < share.end;) {
                        const int64_t first = at % region_bins;
                        const int64_t count = std::min(region_bins - first, share.end - at);
                        job.pool_region(buffers, at / region_bins, {first, first + count});
                        at += count;
                      }
                    });
}

}  // namespace falconet::cpu
