#pragma once

#include "platform/cpu.hpp"

namespace falconet::platform {

/// An Arm processor tells only the operating system its features. On others, this is all false.
CpuFeatures arm_features();

}  // namespace falconet::platform
