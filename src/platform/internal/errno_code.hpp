#pragma once

#include <cerrno>
#include <system_error>

namespace falconet::platform {

/// Why the thread's latest call of the C library failed.
inline std::error_code errno_code() { return {errno, std::generic_category()}; }

}  // namespace falconet::platform
