#pragma once

#include <string>

#include "falconet/vision.hpp"
#include "files/file.hpp"

namespace falconet::cli {

using vision::Labels;

inline Labels read_labels(const std::string& path) { return {path, read_file(path)}; }

}  // namespace falconet::cli
