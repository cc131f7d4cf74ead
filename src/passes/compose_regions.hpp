#pragma once

#include <optional>

#include "ops/movement/copy.hpp"

namespace falconet::passes {

/// `region` reads what `producer` writes. These regions write the same straight from the producer's
/// inputs, which they number as it does. Nothing if strides can't express that.
std::optional<std::vector<ops::CopyRegion>> compose_regions(const ops::Copy& producer,
                                                            const ops::CopyRegion& region);

}  // namespace falconet::passes
