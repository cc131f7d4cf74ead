#include "files/npz.hpp"

#include <zip.h>

#include <algorithm>
#include <array>
#include <memory>
#include <set>

#include "files/npy.hpp"
#include "message.hpp"

namespace falconet::cli {
namespace {

using Buffer = std::unique_ptr<zip_source_t, decltype(&zip_source_free)>;
using Archive = std::unique_ptr<zip_t, decltype(&zip_discard)>;
using Member = std::unique_ptr<zip_file_t, decltype(&zip_fclose)>;

constexpr std::string_view suffix = ".npy";

Buffer buffer_over(std::string_view bytes) {
  Buffer buffer(zip_source_buffer_create(bytes.data(), bytes.size(), 0, nullptr), zip_source_free);
  if (!buffer) throw std::bad_alloc();
  return buffer;
}

Archive open_archive(const Buffer& buffer, int flags, const std::string& source) {
  zip_error_t error;
  zip_error_init(&error);
  Archive archive(zip_open_from_source(buffer.get(), flags, &error), zip_discard);
  const std::string cause = zip_error_strerror(&error);
  zip_error_fini(&error);
  if (!archive) fail(source, " is damaged or cut short: ", cause);
  zip_source_keep(buffer.get());  // The archive has taken over one reference.
  return archive;
}

/// Reads to the end, which checks the CRC, and doesn't trust the size that the archive states.
std::string read_member(zip_t* archive, zip_uint64_t index, const std::string& source) {
  const Member member(zip_fopen_index(archive, index, 0), zip_fclose);
  if (!member) fail("can't read ", source, ": ", zip_strerror(archive));
  std::string bytes;
  std::array<char, 1 << 16> block{};
  while (const zip_int64_t count = zip_fread(member.get(), block.data(), block.size())) {
    if (count < 0) fail(source, " is damaged: ", zip_file_strerror(member.get()));
    bytes.append(block.data(), count);
  }
  return bytes;
}

std::vector<std::string> member_names(std::span<const NamedTensor> arrays) {
  std::set<std::string> given, taken;
  for (const NamedTensor& array : arrays) given.insert(array.name);
  std::vector<std::string> names;
  for (const NamedTensor& array : arrays) {
    std::string key = array.name;
    std::ranges::replace(key, '\0', '_');
    // NumPy finds the array "a" under "a.npy" as well.
    const auto clashes = [&] {
      return key.empty() || taken.contains(key) || taken.contains(concat(key, suffix)) ||
             (key != array.name && given.contains(key));
    };
    while (clashes()) key += concat("_", names.size());
    names.push_back(concat(key, suffix));
    taken.insert({key, names.back()});
  }
  return names;
}

void add_member(zip_t* archive, const std::string& name, std::string_view bytes) {
  Buffer buffer = buffer_over(bytes);
  const zip_int64_t index = zip_file_add(archive, name.c_str(), buffer.get(), ZIP_FL_ENC_GUESS);
  if (index < 0) fail("can't store '", name, "' in a .npz file: ", zip_strerror(archive));
  zip_source_keep(buffer.get());
  zip_set_file_compression(archive, index, ZIP_CM_STORE, 0);
}

std::string contents_of(const Buffer& buffer) {
  zip_stat_t status;
  if (zip_source_stat(buffer.get(), &status) < 0 || zip_source_open(buffer.get()) < 0) {
    fail("can't make a .npz file: ", zip_error_strerror(zip_source_error(buffer.get())));
  }
  std::string bytes(status.size, '\0');
  zip_source_read(buffer.get(), bytes.data(), bytes.size());
  zip_source_close(buffer.get());
  return bytes;
}

}  // namespace

bool is_npz(std::string_view bytes) {
  return bytes.starts_with("PK\3\4") || bytes.starts_with("PK\5\6");
}

std::vector<NamedTensor> parse_npz(std::string_view bytes, const std::string& source) {
  const Archive archive = open_archive(buffer_over(bytes), ZIP_RDONLY, source);
  std::vector<NamedTensor> arrays;
  for (zip_int64_t i = 0; i < zip_get_num_entries(archive.get(), 0); ++i) {
    const char* stored_name = zip_get_name(archive.get(), i, ZIP_FL_ENC_GUESS);
    if (stored_name == nullptr) fail(source, " is damaged: ", zip_strerror(archive.get()));
    std::string name = stored_name;
    if (name.ends_with('/')) continue;  // A folder.
    if (name.ends_with(suffix)) name.resize(name.size() - suffix.size());
    const std::string member = concat("'", name, "' in ", source);
    arrays.push_back({name, parse_npy(read_member(archive.get(), i, member), member)});
  }
  return arrays;
}

std::string to_npz(std::span<const NamedTensor> arrays) {
  // libzip writes nothing for an archive without members, where NumPy needs the closing record.
  if (arrays.empty()) return std::string("PK\5\6").append(18, '\0');
  const std::vector<std::string> names = member_names(arrays);
  std::vector<std::string> members(arrays.size());  // Read when the archive is closed.
  const Buffer buffer = buffer_over({});
  Archive archive = open_archive(buffer, ZIP_TRUNCATE, "the new .npz file");
  for (size_t i = 0; i < arrays.size(); ++i) {
    members[i] = to_npy(arrays[i].tensor);
    add_member(archive.get(), names[i], members[i]);
  }
  if (zip_close(archive.get()) < 0) fail("can't make a .npz file: ", zip_strerror(archive.get()));
  std::ignore = archive.release();  // Closing has freed it.
  members.clear();
  return contents_of(buffer);
}

}  // namespace falconet::cli
