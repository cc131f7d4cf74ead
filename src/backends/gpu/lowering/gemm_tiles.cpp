#include "backends/gpu/lowering/gemm_tiles.hpp"

#include <algorithm>

namespace falconet::gpu {
namespace {

/// How a work-group divides its tile of the result. Each field becomes a macro of gemm.cl.
struct GemmTile {
  /// One thread accumulates `rows` rows of 4 * `column_vecs` columns.
  int rows;
  int column_vecs;
  /// The work-group is a grid of such threads, repeated `k_splits` times to share the depth.
  int row_threads;
  int column_threads;
  int k_splits;
  /// The vec4s of depth that are staged in shared memory at a time, or 0 if nothing is staged.
  int k_vecs;

  int height() const { return rows * row_threads; }
  int width() const { return 4 * column_vecs * column_threads; }
  int threads() const { return row_threads * column_threads * k_splits; }
  size_t shared_size() const {
    return size_t{16} * (k_vecs * (height() + 1 + width()) + (k_splits > 1 ? threads() : 0) + 3);
  }
};

constexpr GemmTile tiles[] = {
    // Tiles that are staged in shared memory: from 128 x 128 down to 32 x 32, and then one for a
    // result with few columns.
    {8, 2, 16, 16, 1, 4},
    {8, 2, 8, 8, 1, 4},
    {8, 1, 8, 16, 1, 4},
    {4, 1, 8, 16, 1, 4},
    {4, 1, 8, 8, 2, 8},
    {4, 1, 32, 4, 1, 4},
    // Tiles that read global memory directly, for small GEMMs and for devices without fast shared
    // memory.
    {4, 1, 8, 8, 1, 0},
    {4, 2, 8, 4, 1, 0},
    {4, 1, 16, 4, 1, 0},
    {4, 1, 64, 1, 1, 0},
    {4, 1, 2, 8, 4, 0},
    {4, 1, 1, 8, 16, 0},
    {1, 1, 1, 8, 16, 0},
    // Tiles for a device with many registers and few threads. Only tuning selects these.
    {8, 2, 4, 2, 1, 8},
    {6, 2, 16, 1, 1, 0},
    {4, 4, 16, 1, 1, 0},
    // A single thread, which is within any device's limits.
    {4, 2, 1, 1, 1, 0},
};

/// Estimates the time that a mid-range GPU takes, in arbitrary units. It counts the work wasted at
/// the result's edges, the memory traffic, and having too few threads to hide the memory's latency.
double cost(const GemmTile& tile, const GemmShape& shape, const driver::Limits& limits) {
  constexpr double threads_to_fill = 16384;
  const bool is_staged = tile.k_vecs > 0;
  const auto threads = static_cast<double>(shape.matrices * ceil_div(shape.rows, tile.height()) *
                                           ceil_div(shape.columns, tile.width()) * tile.threads());
  const int64_t depth = round_up(ceil_div(shape.depth, 4), is_staged ? tile.k_vecs : tile.k_splits);
  const double iterations = static_cast<double>(depth) / tile.k_splits;

  // The costs of one iteration over the depth, in units of one vec4 multiply-add.
  const double arithmetic = 4.0 * tile.rows * tile.column_vecs;
  const double loads = tile.rows + 4.0 * tile.column_vecs;
  const double fetches =
      (tile.height() + tile.width() + 0.0) / (tile.row_threads * tile.column_threads);
  const double shared_price = limits.has_fast_shared_memory ? 1 : 4;
  const double iteration_cost = arithmetic + 4 * fetches + (is_staged ? shared_price : 2.5) * loads;
  const double epilogue_cost =
      tile.rows * tile.column_vecs * (12 + (tile.k_splits > 1 ? 8 + tile.k_splits : 0));
  const double idle_lanes = std::max(1.0, 64.0 / tile.threads());
  // Large tiles spill on Mali, which has few registers for each thread. Most other devices without
  // fast shared memory are alike.
  const double spills = !limits.has_fast_shared_memory && tile.rows * tile.column_vecs > 4 ? 2 : 1;
  return (iterations * iteration_cost + epilogue_cost) * std::max(threads, threads_to_fill) *
         idle_lanes * spills;
}

}  // namespace

std::vector<Variant> gemm_tilings(const GemmShape& shape, const driver::Limits& limits) {
  std::vector<GemmTile> allowed;
  std::ranges::copy_if(tiles, std::back_inserter(allowed), [&](const GemmTile& it) {
    return it.threads() <= limits.threads && it.shared_size() <= limits.shared_size;
  });
  std::ranges::stable_sort(allowed, {},
                           [&](const GemmTile& it) { return cost(it, shape, limits); });

  std::vector<Variant> variants;
  for (const GemmTile& tile : allowed) {
    const auto apply = [=](Dispatch& dispatch) {
      dispatch.define("ROWS", tile.rows);
      dispatch.define("COLUMN_VECS", tile.column_vecs);
      dispatch.define("ROW_THREADS", tile.row_threads);
      dispatch.define("COLUMN_THREADS", tile.column_threads);
      dispatch.define("K_SPLITS", tile.k_splits);
      dispatch.define("STAGED", tile.k_vecs > 0);
      dispatch.define("K_VECS", std::max(tile.k_vecs, 1));
      const int64_t row_tiles = ceil_div(shape.rows, tile.height());
      const int64_t column_tiles = ceil_div(shape.columns, tile.width());
      dispatch.set("row_tiles", row_tiles);
      dispatch.set("column_tiles", column_tiles);
      dispatch.launch(shape.matrices * row_tiles * column_tiles, tile.threads());
    };
    variants.push_back({text("{}x{} by {} threads{}", tile.height(), tile.width(), tile.threads(),
                             tile.k_vecs > 0 ? " staged" : ""),
                        apply});
  }
  return variants;
}

}  // namespace falconet::gpu
