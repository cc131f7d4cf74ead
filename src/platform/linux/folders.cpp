// The standard folders, as the XDG Base Directory Specification defines them.

#include "platform/fonts.hpp"
#include "platform/internal/environment.hpp"
#include "platform/process.hpp"

namespace falconet::platform {
namespace {

namespace fs = std::filesystem;

fs::path xdg_folder(const char* variable, const fs::path& default_in_home) {
  const fs::path folder = folder_in_variable(variable);
  return folder.empty() ? folder_in_variable("HOME", default_in_home) : folder;
}

}  // namespace

fs::path user_cache_folder() { return xdg_folder("XDG_CACHE_HOME", ".cache"); }

std::vector<fs::path> font_folders() {
#if defined(__ANDROID__)
  return {"/system/fonts"};
#else
  std::vector<fs::path> folders{xdg_folder("XDG_DATA_HOME", ".local/share") / "fonts",
                                folder_in_variable("HOME", ".fonts")};
  for (const fs::path& data : folders_in_variable("XDG_DATA_DIRS", "/usr/local/share:/usr/share"))
    folders.push_back(data / "fonts");
  std::erase_if(folders, [](const fs::path& folder) { return !folder.is_absolute(); });
  return folders;
#endif
}

}  // namespace falconet::platform
