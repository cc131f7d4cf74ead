#pragma once

#include "formats/onnx/scope.hpp"

namespace falconet::onnx {

/// Adds a node that has subgraphs to a scope, and gives the slots of its outputs.
using Lowering = Slots (*)(Scope&, const BoundNode&);

/// For If, Loop, Scan and SequenceMap, and else null.
Lowering find_lowering(std::string_view type);

}  // namespace falconet::onnx
