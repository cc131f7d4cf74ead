#include "train/atomic_file.hpp"

#include "base/error.hpp"
#include "platform/errors.hpp"
#include "platform/paths.hpp"
#include "platform/replace_file.hpp"

namespace falconet::train {

void write_atomically(const std::filesystem::path& path, std::string_view contents) {
  // A device such as /dev/null must not be replaced by a file.
  std::error_code ignored;
  const std::filesystem::file_status old = status(path, ignored);
  if (exists(old) && !is_regular_file(old)) {
    fail(Error::Kind::io, "can't write '{}': it isn't a regular file", to_utf8(path));
  }
  if (const std::error_code error = platform::replace_file(path, contents)) {
    fail(Error::Kind::io, "can't write '{}': {}", to_utf8(path), platform::message_of(error));
  }
}

std::string extension_of(const std::filesystem::path& path) {
  std::string extension = to_utf8(path.extension());
  for (char& letter : extension) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return extension;
}

}  // namespace falconet::train
