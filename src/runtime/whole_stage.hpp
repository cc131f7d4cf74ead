#pragma once

#include "passes/specialise.hpp"

namespace falconet {

/// Specialises the source's main region, or one with the same inputs, without running anything.
/// Without `shapes`, it takes the declared ones, with `open_extent` for each open dimension. Empty
/// where a rank is open, or where a shape or a branch depends on the data.
std::optional<Stage> whole_stage(const ImportedModel& source, const Region& region,
                                 std::span<const Shape> shapes, int64_t open_extent = 1);

}  // namespace falconet
