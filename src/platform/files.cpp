#include "platform/files.hpp"

#include <string>

namespace falconet::platform {
namespace {

/// It has one error, whose standard message, "File too large", would not say for what.
class FileSizeCategory : public std::error_category {
 public:
  const char* name() const noexcept override { return "file size"; }
  std::string message(int /*code*/) const override {
    return "it has 2 GB or more, which is too large for a 32-bit program; use a 64-bit one";
  }
};

}  // namespace

void InputFile::set_size(std::uint64_t size) {
  static const FileSizeCategory too_large;
  if (size > PTRDIFF_MAX) {
    error_ = {1, too_large};
  } else {
    size_ = static_cast<size_t>(size);
  }
}

}  // namespace falconet::platform
