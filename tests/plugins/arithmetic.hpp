#pragma once

// Every kind of layer, written from the comments in falconet/plugin.h and from nothing else in
// Falconet. Its agreement with `reference` shows that layers are described as the header says.

#include <vector>

#include "falconet/plugin.h"

namespace mock {

using Reals = std::vector<double>;

/// A tensor's elements as real numbers, and back.
Reals load(const falconet_plugin_tensor& tensor, const void* data);
void store(const falconet_plugin_tensor& tensor, const Reals& reals, void* data);

/// `values` has the elements of the partition's tensors, by their indices.
Reals compute(const falconet_plugin_layer& layer, const std::vector<Reals>& values);

}  // namespace mock
