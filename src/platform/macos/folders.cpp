#include "platform/fonts.hpp"
#include "platform/internal/environment.hpp"
#include "platform/process.hpp"

namespace falconet::platform {

std::filesystem::path user_cache_folder() { return folder_in_variable("HOME", "Library/Caches"); }

std::vector<std::filesystem::path> font_folders() {
  std::vector<std::filesystem::path> folders{folder_in_variable("HOME", "Library/Fonts"),
                                             "/Library/Fonts", "/System/Library/Fonts"};
  std::erase(folders, std::filesystem::path());
  return folders;
}

}  // namespace falconet::platform
