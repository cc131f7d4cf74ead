#pragma once

#include "ir/compact_tensor.hpp"

namespace falconet {

/// Compact weights as a matrix kernel sees them: a row of `depth` codes for each output channel,
/// with one scale and zero point for each `block` codes of a row.
struct CompactMatrix {
  /// Consecutive rows that come from one part. The part's leading axes count the rows, and the rest
  /// count along a row.
  struct Band {
    CompactPart part;
    int64_t first_channel = 0;
    int64_t channels = 0;
  };

  /// Returns nothing unless `weights` has a compact form that such a matrix can describe. Its
  /// elements are [channels, depth] if `depth_is_innermost`, and otherwise [depth, channels].
  static std::optional<CompactMatrix> of(Value weights, int64_t channels, bool depth_is_innermost);

  int64_t channels = 0;
  int64_t depth = 0;
  /// It is at most `depth`. The last block of a row may be short.
  int64_t block = 0;
  std::vector<Band> bands;

  /// Every band's codes have this width, and all are integers or all have one float type.
  const StoredNumbers& codes() const { return bands.front().part.codes; }
  bool is_quantised() const { return is_integer(codes().dtype); }

  /// Such as "int4 in blocks of 32" or "float16".
  std::string format() const;

  /// It covers everything that the weights depend on.
  Digest digest() const;
};

}  // namespace falconet
