#pragma once

#include <cstddef>
#include <span>

namespace falconet::platform {

/// The linker's hash of the library or program that holds this code. It is empty if the linker
/// recorded none.
std::span<const std::byte> build_id();

}  // namespace falconet::platform
