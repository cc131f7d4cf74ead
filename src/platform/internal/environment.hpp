#pragma once

#include <filesystem>

namespace falconet::platform {

/// What lies between the folders of a variable such as PATH.
extern const char path_list_separator;

/// `subfolder` of the folder in a trusted variable. It is empty unless that is an absolute path.
std::filesystem::path folder_in_variable(const char* name,
                                         const std::filesystem::path& subfolder = {});

}  // namespace falconet::platform
