#pragma once

// Timing dispatches, and choosing among their variants.

#include "backends/gpu/lowering.hpp"

namespace falconet::gpu {

/// Takes the variant that tuning stored, if there is one.
Chooser stored_choices(const Device& device);

/// Times every variant and stores the fastest, once for each shape. `report` gets a line for each.
Chooser timed_choices(Device& device, std::function<void(std::string_view)> report);

/// The float32 operations a second of a kernel that does nothing but multiply and add.
double measure_peak(Device& device);

}  // namespace falconet::gpu
