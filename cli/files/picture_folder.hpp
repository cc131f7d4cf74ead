#pragma once

#include <filesystem>
#include <vector>

namespace falconet::cli {

struct FolderListing {
  /// Relative to the folder, and sorted.
  std::vector<std::filesystem::path> pictures;
  std::vector<std::filesystem::path> other_files;
};

/// Lists a folder recursively. It doesn't enter hidden folders, links to folders or the folder
/// `excluded`, which may be empty, and it skips hidden files. Pictures are recognised by their
/// extensions.
FolderListing list_pictures(const std::filesystem::path& folder,
                            const std::filesystem::path& excluded);

}  // namespace falconet::cli
