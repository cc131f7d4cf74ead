#include "platform/internal/environment.hpp"

#include <algorithm>

#include "platform/paths.hpp"
#include "platform/process.hpp"

namespace falconet::platform {

std::vector<std::filesystem::path> folders_in_variable(const char* name,
                                                       std::string_view otherwise) {
  const char* value = trusted_environment_variable(name);
  std::vector<std::filesystem::path> folders;
  for (std::string_view rest = value != nullptr && *value != 0 ? value : otherwise;
       !rest.empty();) {
    const size_t length = std::min(rest.find(path_list_separator), rest.size());
    if (length > 0) folders.push_back(path_from_utf8(rest.substr(0, length)));
    rest.remove_prefix(std::min(length + 1, rest.size()));
  }
  return folders;
}

std::filesystem::path folder_in_variable(const char* name, const std::filesystem::path& subfolder) {
  const char* value = trusted_environment_variable(name);
  std::filesystem::path folder = path_from_utf8(value != nullptr ? value : "");
  if (!folder.is_absolute()) return {};
  if (!subfolder.empty()) folder /= subfolder;
  return folder;
}

}  // namespace falconet::platform
