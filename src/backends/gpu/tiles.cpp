#include "backends/gpu/tiles.hpp"

#include <algorithm>

namespace falconet::gpu {
namespace {

/// product.cl explains these.
struct Tile {
  int rows;
  int quads;
  int row_threads;
  int column_threads;
  int slices;
  /// 0 if nothing is staged in shared memory.
  int step;

  int height() const { return rows * row_threads; }
  int width() const { return 4 * quads * column_threads; }
  int threads() const { return row_threads * column_threads * slices; }
  size_t shared_size() const {
    return size_t{16} * (step * (height() + 1 + width()) + (slices > 1 ? threads() : 0) + 3);
  }
};

constexpr Tile tiles[] = {
    // Staged, from 128 x 128 down to 32 x 32, and for few columns.
    {8, 2, 16, 16, 1, 4},
    {8, 2, 8, 8, 1, 4},
    {8, 1, 8, 16, 1, 4},
    {4, 1, 8, 16, 1, 4},
    {4, 1, 8, 8, 2, 8},
    {4, 1, 32, 4, 1, 4},
    // Straight from the caches, for small products and for devices without fast shared memory.
    {4, 1, 8, 8, 1, 0},
    {4, 2, 8, 4, 1, 0},
    {4, 1, 16, 4, 1, 0},
    {4, 1, 64, 1, 1, 0},
    {4, 1, 2, 8, 4, 0},
    {4, 1, 1, 8, 16, 0},
    {1, 1, 1, 8, 16, 0},
    // For a device with many registers and few threads, which only tuning finds.
    {8, 2, 4, 2, 1, 8},
    {6, 2, 16, 1, 1, 0},
    {4, 4, 16, 1, 1, 0},
    // Within any limits.
    {4, 2, 1, 1, 1, 0},
};

/// A guess at the time that a mid-range GPU takes, in which waste at the edges, traffic to memory
/// and too few threads to hide its latency all count.
double cost(const Tile& tile, const ProductShape& shape, const driver::Limits& limits) {
  constexpr double threads_to_fill = 16384;
  const bool is_staged = tile.step > 0;
  const auto threads = static_cast<double>(shape.matrices * ceil_div(shape.rows, tile.height()) *
                                           ceil_div(shape.columns, tile.width()) * tile.threads());
  const int64_t depth = round_up(ceil_div(shape.depth, 4), is_staged ? tile.step : tile.slices);
  const double turns = static_cast<double>(depth) / tile.slices;

  // For each turn, in units of a quad's multiply-add.
  const double arithmetic = 4.0 * tile.rows * tile.quads;
  const double loads = tile.rows + 4.0 * tile.quads;
  const double fetches =
      (tile.height() + tile.width() + 0.0) / (tile.row_threads * tile.column_threads);
  const double shared_price = limits.has_fast_shared_memory ? 1 : 4;
  const double turn = arithmetic + 4 * fetches + (is_staged ? shared_price : 2.5) * loads;
  const double ending = tile.rows * tile.quads * (12 + (tile.slices > 1 ? 8 + tile.slices : 0));
  const double idle_lanes = std::max(1.0, 64.0 / tile.threads());
  // Mali has few registers for each thread, as have most devices without shared memory.
  const double spills = !limits.has_fast_shared_memory && tile.rows * tile.quads > 4 ? 2 : 1;
  return (turns * turn + ending) * std::max(threads, threads_to_fill) * idle_lanes * spills;
}

}  // namespace

std::vector<Variant> tilings(const ProductShape& shape, const driver::Limits& limits) {
  std::vector<Tile> allowed;
  std::ranges::copy_if(tiles, std::back_inserter(allowed), [&](const Tile& it) {
    return it.threads() <= limits.threads && it.shared_size() <= limits.shared_size;
  });
  std::ranges::stable_sort(allowed, {}, [&](const Tile& it) { return cost(it, shape, limits); });

  std::vector<Variant> variants;
  for (const Tile& tile : allowed) {
    const auto apply = [=](Dispatch& dispatch) {
      dispatch.define("ROWS", tile.rows);
      dispatch.define("QUADS", tile.quads);
      dispatch.define("ROW_THREADS", tile.row_threads);
      dispatch.define("COLUMN_THREADS", tile.column_threads);
      dispatch.define("SLICES", tile.slices);
      dispatch.define("STAGED", tile.step > 0);
      dispatch.define("STEP", std::max(tile.step, 1));
      const int64_t row_tiles = ceil_div(shape.rows, tile.height());
      const int64_t column_tiles = ceil_div(shape.columns, tile.width());
      dispatch.set("row_tiles", row_tiles);
      dispatch.set("column_tiles", column_tiles);
      dispatch.launch(shape.matrices * row_tiles * column_tiles, tile.threads());
    };
    variants.push_back({text("{}x{} by {} threads{}", tile.height(), tile.width(), tile.threads(),
                             tile.step > 0 ? " staged" : ""),
                        apply});
  }
  return variants;
}

}  // namespace falconet::gpu
