#pragma once

#include "falconet/debug.hpp"
#include "runtime/plan/placement.hpp"

namespace falconet {

/// `verify`, on backends that need have no names.
Verification verify(const Model& model, const std::vector<Tensor>& inputs,
                    const SessionOptions& options, Placement placement);

}  // namespace falconet
