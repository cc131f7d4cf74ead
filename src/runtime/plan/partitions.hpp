#pragma once

#include "runtime/plan/placement.hpp"

namespace falconet {

/// Where work is split between a device and the host, cuts the transfers down. It orders the nodes
/// so that each side does all that it can in one go, and gives to `host`, if there is one, what is
/// too little to repay a trip to the device.
void gather_partitions(std::vector<Place>& places, const Backend* host);

}  // namespace falconet
