#pragma once

#include "backends/cpu/layer.hpp"

namespace falconet::cpu {

/// Whether a node is a small max pool over an image, which a chain can take while the rows that it
/// reads are still in the cache. Other pools are steps of their own.
bool suits_max_pool_layer(const Node& node);

std::unique_ptr<Layer> make_max_pool_layer(const Geometry& geometry, DType dtype, Epilogue epilogue,
                                           Target target);

}  // namespace falconet::cpu
