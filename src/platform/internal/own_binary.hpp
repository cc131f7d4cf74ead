#pragma once

#include <filesystem>

namespace falconet::platform {

/// The absolute path of the library or program that holds this code. It is empty if it is unknown.
std::filesystem::path own_binary_path();

}  // namespace falconet::platform
