#pragma once

// Autotuning: timing a dispatch's variants, and finding the fastest again in the disk cache.

#include "backends/gpu/lowering/dispatch_builder.hpp"

namespace falconet::gpu {

/// Selects the variant that tuning stored for this device, or else the default.
VariantSelector stored_variant_selector(const Device& device);

/// Times every variant, once for each distinct key, then stores and selects the fastest. `report`
/// is given a line of text about each choice.
VariantSelector timing_variant_selector(Device& device,
                                        std::function<void(std::string_view)> report);

/// Measures the device's peak float32 FLOP/s with a kernel that only multiplies and adds.
double measure_peak(Device& device);

}  // namespace falconet::gpu
