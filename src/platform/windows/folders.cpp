#include "platform/fonts.hpp"
#include "platform/internal/environment.hpp"
#include "platform/process.hpp"

namespace falconet::platform {

std::filesystem::path user_cache_folder() { return folder_in_variable("LOCALAPPDATA"); }

std::vector<std::filesystem::path> font_folders() {
  std::vector folders{folder_in_variable("LOCALAPPDATA", "Microsoft\\Windows\\Fonts"),
                      folder_in_variable("SystemRoot", "Fonts")};
  std::erase(folders, std::filesystem::path());
  return folders;
}

}  // namespace falconet::platform
