#pragma once

#include <optional>

#include "ops/movement/copy.hpp"

namespace falconet::passes {

/// `region` reads the result of `producer`. This returns regions that write the same elements
/// straight from the producer's inputs, numbered as the producer numbers them, or nothing if
/// strides can't express that.
std::optional<std::vector<ops::CopyRegion>> compose_regions(const ops::Copy& producer,
                                                            const ops::CopyRegion& region);

}  // namespace falconet::passes
