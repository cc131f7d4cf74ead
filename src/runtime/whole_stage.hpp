#pragma once

#include "passes/specialise.hpp"

namespace falconet {

/// Specialises the source's main region, or one with the same inputs, without running anything. If
/// the inputs' `shapes` have formulas, `trace` is theirs. Empty where a shape or a branch depends
/// on the data.
std::optional<Stage> whole_stage(const ImportedModel& source, const Region& region,
                                 std::span<const SymShape> shapes, ShapeTrace* trace = nullptr);

}  // namespace falconet
