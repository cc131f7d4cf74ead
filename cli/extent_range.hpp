#pragma once

// The syntax of --shape's extents, each of which is a number or a range.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace falconet::cli {

/// The values that one dimension takes: `first`, `first + step`... up to and including `last`. A
/// plain number is a range of one value.
struct ExtentRange {
  int64_t first = 0;
  int64_t last = 0;
  int64_t step = 1;

  bool varies() const { return last > first; }
  /// Unsigned, so that the widest range doesn't overflow.
  uint64_t count() const { return static_cast<uint64_t>((last - first) / step) + 1; }
  bool operator==(const ExtentRange&) const = default;
};

/// Parses "1x3x224x224", "1x5..70" or "1x3x160..640:32x320".
std::vector<ExtentRange> parse_extents(std::string_view extents);

/// "[1, 5..70]"
std::string describe(const std::vector<ExtentRange>& extents);

}  // namespace falconet::cli
