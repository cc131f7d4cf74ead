#pragma once

// The `reference` backend: every primitive in every type, as loops that read like its definition.
// It folds constants, and is the oracle against which other backends are tested.

#include "backends/backend.hpp"

namespace falconet {

std::unique_ptr<Backend> make_reference_backend();

/// Makes a step of one task that runs a primitive's reference kernel. Another backend may use it
/// for an op that gains nothing from a kernel of its own.
Step reference_step(const Node& node);

}  // namespace falconet
