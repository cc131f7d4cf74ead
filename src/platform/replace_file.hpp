#pragma once

// Atomic replacement of a file. The library and the command write all their files this way.

#include <cstdint>
#include <filesystem>
#include <span>
#include <string_view>
#include <system_error>

namespace falconet::platform {

enum class FileKind : std::uint8_t {
  /// A user's file. It is flushed to the disk before it replaces the old file, in case the power
  /// fails. It keeps the old file's permissions, and a symbolic link to that file stays a link.
  document,
  /// A file whose reader detects damage, so that it isn't worth flushing to the disk.
  cache_entry,
};

/// Writes a temporary file, the draft, and then renames it to `path`. Whenever the process is
/// killed, `path` therefore holds either its old contents or all of the new ones.
///
/// Where the file system allows it the draft has no name until it is complete, so a kill leaves
/// nothing behind. Otherwise a later write to the same folder removes what was left.
std::error_code replace_file(const std::filesystem::path& path, std::string_view contents,
                             FileKind kind = FileKind::document);

/// The same, for contents that are in several parts.
std::error_code replace_file(const std::filesystem::path& path,
                             std::span<const std::string_view> parts, FileKind kind);

/// A new name for a hidden file beside `path`, which any later `replace_file` in that folder may
/// remove unless a process holds an exclusive `flock` on it, or on Windows has it open.
std::filesystem::path draft_path_beside(const std::filesystem::path& path);

}  // namespace falconet::platform
