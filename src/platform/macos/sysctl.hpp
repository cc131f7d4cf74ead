#pragma once

#include <sys/sysctl.h>

#include <cstdint>
#include <string>

namespace falconet::platform {

/// One of the kernel's numbers, of 32 or 64 bits, or 0 if this release lacks it.
inline std::int64_t sysctl_number(const std::string& name) {
  std::int64_t number = 0;  // Every Mac is little-endian.
  std::size_t size = sizeof number;
  return sysctlbyname(name.c_str(), &number, &size, nullptr, 0) == 0 ? number : 0;
}

}  // namespace falconet::platform
