#pragma once

// The one way in which Falconet writes a file. The command compiles this as well, so it uses
// nothing else of the library.

#include <cstdint>
#include <filesystem>
#include <string_view>
#include <system_error>

namespace falconet {

enum class FileKind : std::uint8_t {
  /// It reaches the disk before it replaces the old file, in case the power fails. It keeps that
  /// file's permissions, and a symbolic link to that file stays a link.
  document,
  /// Its reader detects damage, so it isn't worth waiting for the disk.
  cache_entry,
};

/// Writes a draft and then renames it, so that `path` holds either what it did or all of
/// `contents`, whenever the process is killed.
///
/// Where the file system allows it the draft has no name until it is complete, so a kill leaves
/// nothing behind. Otherwise a later write to the same folder removes what was left.
std::error_code replace_file(const std::filesystem::path& path, std::string_view contents,
                             FileKind kind = FileKind::document);

/// A new name for a hidden file beside `path`, which any later `replace_file` in that folder may
/// remove unless a process holds an exclusive `flock` on it.
std::filesystem::path draft_path_beside(const std::filesystem::path& path);

}  // namespace falconet
