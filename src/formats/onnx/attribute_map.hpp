#pragma once

// Conversions between a node's attributes and the public API's AttributeMap.

#include "falconet/attributes.hpp"
#include "formats/onnx/reader/attributes.hpp"

namespace falconet::onnx {

/// Throws for an attribute that holds a graph.
AttributeMap to_attribute_map(const std::vector<Attribute>& attributes);

std::vector<Attribute> from_attribute_map(const AttributeMap& attributes);

}  // namespace falconet::onnx
