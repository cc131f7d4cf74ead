#pragma once

#include "runtime/plan/placement.hpp"

namespace falconet {

/// Reduces the transfers in a graph that is split between a GPU and the CPU. It orders the nodes so
/// that each side does all that it can in one go. Then it moves to `host`, unless that is null,
/// each GPU partition whose work is too small to pay for its transfers, which leave out
/// `residents`.
void gather_partitions(std::vector<NodePlacement>& places, const Backend* host,
                       std::span<const Resident> residents);

}  // namespace falconet
