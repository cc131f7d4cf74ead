#include "platform/replace_file.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <string>

namespace falconet::platform {
namespace {

namespace fs = std::filesystem;

constexpr const char* draft_prefix = ".falconet-";
constexpr const char* draft_suffix = ".draft";

std::error_code last_error() { return {errno, std::generic_category()}; }

/// An open file, whose lock the system drops when it is closed or its process dies.
class File {
 public:
  File(const fs::path& path, int flags)
      : descriptor_(open(path.c_str(), flags | O_CLOEXEC, 0666)) {}
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() {
    if (is_open()) close(descriptor_);
  }

  bool is_open() const { return descriptor_ >= 0; }
  int descriptor() const { return descriptor_; }

  /// Marks a draft as belonging to a live writer. On a file system without locks this fails, which
  /// is harmless: `remove_abandoned_drafts` can't lock the draft either, and so leaves it alone.
  void lock() const {
    while (flock(descriptor_, LOCK_EX) != 0 && errno == EINTR) {
    }
  }

 private:
  int descriptor_;
};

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
    const std::string name = entry->path().filename();
    if (!name.starts_with(draft_prefix) || !name.ends_with(draft_suffix)) continue;
    const File draft(entry->path(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
    if (draft.is_open() && flock(draft.descriptor(), LOCK_SH | LOCK_NB) == 0) {
      unlink(entry->path().c_str());
    }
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

  std::error_code fill(const File& draft) const {
    struct stat old{};
    if (kind == FileKind::document && stat(target.c_str(), &old) == 0) {
      fchmod(draft.descriptor(), old.st_mode & ALLPERMS);  // Some file systems have no modes.
    }
    for (std::string_view rest : parts) {
      while (!rest.empty()) {
        const ssize_t written = write(draft.descriptor(), rest.data(), rest.size());
        if (written >= 0) {
          rest.remove_prefix(written);
        } else if (errno != EINTR) {
          return last_error();
        }
      }
    }
    if (kind == FileKind::document && fsync(draft.descriptor()) != 0) return last_error();
    return {};
  }

  /// Renames the draft to the target, or removes it if there has been an error.
  std::error_code finish(const fs::path& draft, std::error_code error) const {
    if (!error) fs::rename(draft, target, error);
    if (error) unlink(draft.c_str());
    return error;
  }

  std::error_code write_named_draft() const {
    for (;;) {
      const fs::path name = draft_path_beside(target);
      const File draft(name, O_WRONLY | O_CREAT | O_EXCL);
      if (!draft.is_open()) return last_error();
      draft.lock();
      // Before the lock was taken, another writer may have removed the draft as abandoned. If so,
      // try again under a new name.
      if (access(name.c_str(), F_OK) == 0 || errno != ENOENT) return finish(name, fill(draft));
    }
  }
};

}  // namespace

fs::path draft_path_beside(const fs::path& path) {
  // Process numbers repeat in containers, and a clock may tick too slowly for two threads.
  static std::atomic<unsigned> count;
  const auto moment = std::chrono::system_clock::now().time_since_epoch().count();
  return path.parent_path() /
         (draft_prefix + std::to_string(getpid()) + "-" + std::to_string(moment) + "-" +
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

  if (const File draft(folder, O_WRONLY | O_TMPFILE); draft.is_open()) {
    draft.lock();
    error = replacement.fill(draft);
    if (error) return error;
    // A link can't replace a file, so the draft has a name for the moment before the rename.
    const fs::path name = draft_path_beside(replacement.target);
    const std::string source = "/proc/self/fd/" + std::to_string(draft.descriptor());
    if (linkat(AT_FDCWD, source.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0) {
      return replacement.finish(name, {});
    }
  }
  // NFS and FAT, among others, have no unnamed files, and a chroot may have no /proc.
  return replacement.write_named_draft();
}

}  // namespace falconet::platform
