#include "platform/replace_file.hpp"

#include <atomic>
#include <chrono>
#include <string>

#include "platform/internal/draft.hpp"
#include "platform/paths.hpp"
#include "platform/process.hpp"

namespace falconet::platform {
namespace {

namespace fs = std::filesystem;

constexpr const char* draft_prefix = ".falconet-";
constexpr const char* draft_suffix = ".draft";

/// Removes the drafts that killed processes left behind, which are those that nobody has locked.
void remove_abandoned_drafts(const fs::path& folder) {
  // Listing the folder for each of many files in a row would take quadratic time.
  using Clock = std::chrono::steady_clock;
  thread_local size_t last_folder = 0;
  thread_local Clock::time_point next_time;
  if (fs::hash_value(folder) == last_folder && Clock::now() < next_time) return;
  const Clock::time_point start = Clock::now();
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = to_utf8(entry->path().filename());
    if (name.starts_with(draft_prefix) && name.ends_with(draft_suffix))
      Draft::remove_if_abandoned(entry->path());
  }
  // Waiting 100 times as long as the listing took keeps its cost below 1% of the time. A small
  // folder is so quick to list that there is no wait.
  constexpr std::chrono::milliseconds negligible(1);
  const Clock::duration spent = Clock::now() - start;
  last_folder = fs::hash_value(folder);
  next_time = spent < negligible ? start : start + 100 * spent;
}

/// The arguments of one call of `replace_file`, with symbolic links resolved.
struct Replacement {
  fs::path target;
  std::span<const std::string_view> parts;
  FileKind kind;

  std::error_code fill(const Draft& draft) const {
    if (kind == FileKind::document) draft.copy_permissions(target);
    for (const std::string_view part : parts) {
      if (const std::error_code error = draft.write(part)) return error;
    }
    return kind == FileKind::document ? draft.flush() : std::error_code();
  }

  /// Renames the draft to the target, or removes it if there has been an error.
  std::error_code finish(const Draft& draft, const fs::path& name, std::error_code error) const {
    if (!error) error = draft.replace(name, target);
    if (std::error_code ignored; error) fs::remove(name, ignored);
    return error;
  }

  std::error_code write_named_draft() const {
    for (;;) {
      const fs::path name = draft_path_beside(target);
      Draft draft;
      std::error_code error = draft.create(name);
      if (error) return error;
      // Before the lock was taken, another writer may have removed the draft as abandoned. If so,
      // try again under a new name.
      if (fs::exists(name, error) || error) return finish(draft, name, fill(draft));
    }
  }
};

}  // namespace

fs::path draft_path_beside(const fs::path& path) {
  // Process numbers repeat in containers, and a clock may tick too slowly for two threads.
  static std::atomic<unsigned> count;
  const auto moment = std::chrono::system_clock::now().time_since_epoch().count();
  return path.parent_path() /
         (draft_prefix + std::to_string(process_id()) + "-" + std::to_string(moment) + "-" +
          std::to_string(count++) + draft_suffix);
}

std::error_code replace_file(const fs::path& path, std::string_view contents, FileKind kind) {
  return replace_file(path, std::span(&contents, 1), kind);
}

std::error_code replace_file(const fs::path& path, std::span<const std::string_view> parts,
                             FileKind kind) {
  std::error_code error;
  const bool follows_links = kind == FileKind::document && fs::exists(path, error);
  const Replacement replacement{follows_links ? fs::canonical(path, error) : path, parts, kind};
  if (error) return error;
  const fs::path folder =
      replacement.target.has_parent_path() ? replacement.target.parent_path() : ".";
  remove_abandoned_drafts(folder);

  if (Draft draft; draft.create_unnamed(folder)) {
    error = replacement.fill(draft);
    if (error) return error;
    // A link can't replace a file, so the draft has a name for the moment before the rename.
    const fs::path name = draft_path_beside(replacement.target);
    if (draft.link(name)) return replacement.finish(draft, name, {});
  }
  // Only Linux has unnamed files, and not on NFS or FAT, nor in a chroot that lacks /proc.
  return replacement.write_named_draft();
}

}  // namespace falconet::platform
