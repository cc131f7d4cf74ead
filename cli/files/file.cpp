#include "files/file.hpp"

#include <array>
#include <cerrno>
#include <cstdio>

#include "message.hpp"
#include "platform/errors.hpp"
#include "platform/replace_file.hpp"

namespace falconet::cli {
namespace {

namespace fs = std::filesystem;

std::error_code last_error() { return {errno, std::generic_category()}; }

std::error_code write_to_stream(const std::string& path, std::string_view bytes) {
  std::FILE* file = std::fopen(path.c_str(), "wb");
  if (file == nullptr) return last_error();
  const bool written = std::fwrite(bytes.data(), 1, bytes.size(), file) == bytes.size();
  return std::fclose(file) == 0 && written ? std::error_code() : last_error();
}

}  // namespace

OpenFile open_file(const std::string& path) {
  OpenFile file(std::fopen(path.c_str(), "rb"));
  if (!file) fail("can't read ", path, ": ", last_error().message());
  return file;
}

void check_reading(std::FILE* file, const std::string& name) {
  if (std::ferror(file) != 0) fail("can't read ", name, ": ", last_error().message());
}

std::string read_file(const std::string& path) {
  std::error_code ignored;
  if (fs::is_character_file(path, ignored))
    fail("can't read ", path, ": it is a device, not a file");
  const OpenFile file = open_file(path);
  std::string bytes;
  std::array<char, 1 << 16> block{};
  while (const size_t count = std::fread(block.data(), 1, block.size(), file.get())) {
    bytes.append(block.data(), count);
  }
  check_reading(file.get(), path);
  return bytes;
}

std::string extension_of(const fs::path& path) {
  std::string extension = path.extension().string();
  for (char& letter : extension) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return extension;
}

void write_file(const std::string& path, std::string_view bytes) {
  std::error_code error;
  const fs::file_status old = fs::status(path, error);
  // A rename would put a file in the place of a pipe or a device.
  const bool is_stream = fs::exists(old) && !fs::is_regular_file(old);
  error = is_stream ? write_to_stream(path, bytes) : platform::replace_file(path, bytes);
  if (error) fail("can't write ", path, ": ", platform::message_of(error));
}

}  // namespace falconet::cli
