// The algorithm is greedy by size: the largest blocks are placed first, each in the tightest gap
// between the blocks that are live at the same time. Successive steps then reuse the same few
// addresses, which also keeps those in the cache.

#include "backends/arena_plan.hpp"

#include <algorithm>
#include <limits>
#include <numeric>
#include <span>

#include "base/sizes.hpp"

namespace falconet {
namespace {

// Placing a block takes time for each block that is live with it. When more than this many are live
// at once, the one that lasts longest gets memory of its own, since it would gain least by sharing.
constexpr size_t max_sharing = 64;

constexpr size_t unplaced = std::numeric_limits<size_t>::max();

/// The interference graph of the blocks.
struct Conflicts {
  /// The other blocks that are live at the same time as this one.
  std::span<const int> neighbours(int block) const {
    return std::span(lists).subspan(starts[block], starts[block + 1] - starts[block]);
  }

  /// Each block's neighbours in turn, and where each list starts.
  std::vector<int> lists;
  std::vector<size_t> starts;
  /// For each block, whether it gets memory of its own. See max_sharing.
  std::vector<bool> stands_alone;
};

Conflicts find_conflicts(const std::vector<Lifetime>& blocks, const std::vector<int>& by_start) {
  Conflicts conflicts{.starts = std::vector<size_t>(blocks.size() + 1),
                      .stands_alone = std::vector<bool>(blocks.size())};
  std::vector<std::pair<int, int>> edges;
  std::vector<int> in_use;
  for (const int block : by_start) {
    std::erase_if(in_use, [&](int other) { return blocks[other].last < blocks[block].first; });
    conflicts.starts[block] = in_use.size();
    for (const int other : in_use) {
      edges.emplace_back(block, other);
      ++conflicts.starts[other];
    }
    in_use.push_back(block);
    if (in_use.size() > max_sharing) {
      const auto longest =
          std::ranges::max_element(in_use, {}, [&](int other) { return blocks[other].last; });
      conflicts.stands_alone[*longest] = true;
      in_use.erase(longest);
    }
  }
  // So far `starts` holds the lists' lengths. Their sums are the ends, from which each list is
  // filled backwards.
  std::partial_sum(conflicts.starts.begin(), conflicts.starts.end(), conflicts.starts.begin());
  conflicts.lists.resize(2 * edges.size());
  for (const auto& [one, other] : edges) {
    conflicts.lists[--conflicts.starts[one]] = other;
    conflicts.lists[--conflicts.starts[other]] = one;
  }
  return conflicts;
}

using ByteRange = std::pair<size_t, size_t>;

/// Returns the start of the smallest gap between the ranges that holds `size` bytes. If there is
/// none, it returns the end of the last range.
size_t best_fit(std::vector<ByteRange>& taken, uint64_t size) {
  std::ranges::sort(taken);
  size_t best = unplaced;
  size_t best_gap = unplaced;
  size_t free_from = 0;
  for (const auto& [begin, end] : taken) {
    if (begin >= free_from + size && begin - free_from < best_gap) {
      best = free_from;
      best_gap = begin - free_from;
    }
    free_from = std::max(free_from, end);
  }
  return best != unplaced ? best : free_from;
}

}  // namespace

ArenaPlan plan_arena(const std::vector<Lifetime>& blocks) {
  std::vector<int> order(blocks.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int block) { return blocks[block].first; });
  const Conflicts conflicts = find_conflicts(blocks, order);

  std::vector<int64_t> sizes;
  sizes.reserve(blocks.size());
  for (const Lifetime& block : blocks)
    sizes.push_back(round_up(static_cast<int64_t>(block.size), arena_alignment));
  const auto size_of_block = [&](int block) { return sizes[block]; };
  std::ranges::stable_sort(order, std::greater(), size_of_block);
  ArenaPlan plan{std::vector<size_t>(blocks.size(), unplaced)};
  const auto place = [&](int block, size_t offset) {
    plan.offsets[block] = offset;
    const int64_t end = checked_add(static_cast<int64_t>(offset), size_of_block(block));
    plan.size = std::max(plan.size, addressable(end));
  };
  std::vector<ByteRange> taken;
  for (const int block : order) {
    if (conflicts.stands_alone[block]) continue;
    taken.clear();
    for (const int other : conflicts.neighbours(block)) {
      const size_t offset = plan.offsets[other];
      if (offset != unplaced) taken.emplace_back(offset, offset + size_of_block(other));
    }
    place(block, best_fit(taken, size_of_block(block)));
  }
  for (const int block : order) {
    if (conflicts.stands_alone[block]) place(block, plan.size);
  }
  return plan;
}

}  // namespace falconet
