#pragma once

#include <filesystem>
#include <vector>

namespace falconet::platform {

/// The folders for the user's fonts, and then those for the system's. They need not exist, and
/// fonts may lie in their subfolders.
std::vector<std::filesystem::path> font_folders();

}  // namespace falconet::platform
