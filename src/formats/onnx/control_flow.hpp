#pragma once

// The operators that have subgraphs, which need more than an entry in a table.

#include "formats/onnx/region_builder.hpp"

namespace falconet::onnx {

/// Adds a layer that has subgraphs to a region, and returns the slots of its outputs.
using ControlFlowImporter = Slots (*)(RegionBuilder&, const ResolvedNode&);

/// Returns the importer of If, Loop, Scan or SequenceMap, and null for any other operator.
ControlFlowImporter find_control_flow(std::string_view type);

}  // namespace falconet::onnx
