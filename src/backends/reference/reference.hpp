#pragma once

// The `reference` backend: every primitive in every type, as loops that read like its definition.
// It folds constants, and is the oracle against which other backends are tested.

#include "backends/backend.hpp"

namespace falconet {

std::unique_ptr<Backend> make_reference_backend();

/// The scalar kernel of a primitive, as a step of one task. Another backend may use it where plain
/// loops are all there is to do.
Step reference_step(const Node& node);

}  // namespace falconet
