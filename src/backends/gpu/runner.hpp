#pragma once

#include "backends/gpu/residents.hpp"

namespace falconet::gpu {

/// The kernel that runs a layout. `inputs` and `outputs` are the positions, among its step's, of
/// those that travel. If the layout has one more of each, that is the status of gather.cl.
std::unique_ptr<Kernel> make_runner(Layout layout, Device& device, Residents residents,
                                    std::vector<size_t> inputs, std::vector<size_t> outputs);

}  // namespace falconet::gpu
