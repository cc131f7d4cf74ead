#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>
#include <system_error>

namespace falconet::platform {

/// The temporary file that `replace_file` writes. While it is open, it is marked as belonging to a
/// live writer, in a way that the system undoes if the process dies.
class Draft {
 public:
  Draft() = default;
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft();

  /// One of these may succeed, once. The second fails where files must have names.
  std::error_code create(const std::filesystem::path& name);
  bool create_unnamed(const std::filesystem::path& folder);

  /// Names a draft that has no name.
  bool link(const std::filesystem::path& name) const;

  /// Does nothing if `original` doesn't exist, or the file system has no permissions.
  void copy_permissions(const std::filesystem::path& original) const;
  std::error_code write(std::string_view contents) const;
  std::error_code flush() const;

  /// Renames it from `name` to `target`, in one step.
  std::error_code replace(const std::filesystem::path& name,
                          const std::filesystem::path& target) const;

  /// Removes another draft, unless it belongs to a live writer.
  static void remove_if_abandoned(const std::filesystem::path& name);

 private:
  /// A descriptor, or a handle on Windows.
  std::intptr_t handle_ = -1;
};

}  // namespace falconet::platform
