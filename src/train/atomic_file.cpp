#include "train/atomic_file.hpp"

#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>

#include "base/error.hpp"

namespace falconet::train {

void write_atomically(const std::filesystem::path& path, std::string_view contents) {
  namespace fs = std::filesystem;
  // A link is followed, and a device such as /dev/null must not be replaced by a file.
  std::error_code ignored;
  const bool exists = fs::exists(path, ignored);
  const fs::path target = exists ? fs::canonical(path, ignored) : path;
  if (exists && !fs::is_regular_file(target, ignored)) {
    fail(Error::Kind::io, "can't write '{}': it isn't a regular file", path.string());
  }
  static std::atomic<int> count;
  const fs::path partial =
      target.parent_path() / text(".falconet-{}-{}.partial", getpid(), count++);

  int error = 0;
  const auto check = [&](bool worked) {
    if (!worked && error == 0) error = errno;
  };
  std::FILE* file = std::fopen(partial.c_str(), "wb");
  check(file != nullptr);
  if (file != nullptr) {
    if (exists) fs::permissions(partial, fs::status(target, ignored).permissions(), ignored);
    check(std::fwrite(contents.data(), 1, contents.size(), file) == contents.size() &&
          std::fflush(file) == 0 && fsync(fileno(file)) == 0);
    check(std::fclose(file) == 0);
  }
  if (error == 0) check(std::rename(partial.c_str(), target.c_str()) == 0);
  if (error == 0) return;
  fs::remove(partial, ignored);
  fail(Error::Kind::io, "can't write '{}': {}", path.string(),
       std::generic_category().message(error));
}

}  // namespace falconet::train
