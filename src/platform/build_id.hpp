#pragma once

#include <cstddef>
#include <span>

namespace falconet::platform {

/// The linker's identifier of the library or program that holds this code: an ELF build ID, a
/// Mach-O UUID or a PE debug signature. It is empty if the linker recorded none.
std::span<const std::byte> build_id();

}  // namespace falconet::platform
