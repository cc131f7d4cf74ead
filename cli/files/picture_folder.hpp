#pragma once

#include <filesystem>
#include <vector>

namespace falconet::cli {

struct FolderListing {
  /// Relative to the folder, and sorted.
  std::vector<std::filesystem::path> pictures;
  std::vector<std::filesystem::path> other_files;
};

/// Lists a folder and those within it, but for hidden entries, links to folders and the folder
/// `excluded`, which may be empty. Pictures are known by their extensions.
FolderListing list_pictures(const std::filesystem::path& folder,
                            const std::filesystem::path& excluded);

}  // namespace falconet::cli
