#include "files/picture_folder.hpp"

#include <algorithm>

#include "files/image.hpp"
#include "message.hpp"

namespace falconet::cli {

FolderListing list_pictures(const std::filesystem::path& folder,
                            const std::filesystem::path& excluded) {
  namespace fs = std::filesystem;
  FolderListing listing;
  std::error_code error, ignored;
  fs::path path = folder;
  for (fs::recursive_directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    path = entry->path();
    const bool is_folder = entry->is_directory(ignored);
    if (path.filename().native().starts_with('.') ||
        (is_folder && fs::equivalent(path, excluded, ignored))) {
      entry.disable_recursion_pending();
    } else if (is_folder && entry->is_symlink(ignored)) {
      listing.other_files.push_back(path.lexically_relative(folder));  // It could lead in a circle.
    } else if (!is_folder) {
      // Reading a pipe could wait for ever.
      const bool is_picture = has_image_extension(path.string()) && !entry->is_other(ignored);
      (is_picture ? listing.pictures : listing.other_files)
          .push_back(path.lexically_relative(folder));
    }
  }
  if (error) fail("can't list ", path.string(), ": ", error.message());
  std::ranges::sort(listing.pictures);
  std::ranges::sort(listing.other_files);
  return listing;
}

}  // namespace falconet::cli
