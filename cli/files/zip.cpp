#include "files/zip.hpp"

#include <zip.h>

#include <array>
#include <tuple>

#include "message.hpp"

namespace falconet::cli {
namespace {

using ZipSource = std::unique_ptr<zip_source_t, decltype(&zip_source_free)>;
using ZipArchive = std::unique_ptr<zip_t, decltype(&zip_discard)>;
using ZipFile = std::unique_ptr<zip_file_t, decltype(&zip_fclose)>;

ZipSource buffer_over(std::string_view bytes) {
  ZipSource buffer(zip_source_buffer_create(bytes.data(), bytes.size(), 0, nullptr),
                   zip_source_free);
  if (!buffer) throw std::bad_alloc();
  return buffer;
}

/// libzip's words for an error. Exhausted memory says nothing about the file, so it throws instead.
std::string cause_of(zip_error_t* error) {
  if (zip_error_code_zip(error) == ZIP_ER_MEMORY) throw std::bad_alloc();
  return zip_error_strerror(error);
}

ZipSource source_of_file(const std::string& path) {
  ZipSource file(zip_source_file_create(path.c_str(), 0, -1, nullptr), zip_source_free);
  if (!file) fail("can't read ", path);
  return file;
}

ZipArchive open_archive(const ZipSource& buffer, int flags, const std::string& source) {
  zip_error_t error;
  zip_error_init(&error);
  ZipArchive archive(zip_open_from_source(buffer.get(), flags, &error), zip_discard);
  const std::string cause = cause_of(&error);
  zip_error_fini(&error);
  if (!archive) fail(source, " is damaged or cut short: ", cause);
  zip_source_keep(buffer.get());  // The archive has taken over one reference.
  return archive;
}

void add_member(zip_t* archive, const ZipMember& member) {
  const ZipSource buffer = buffer_over(member.bytes);
  const zip_int64_t index =
      zip_file_add(archive, member.name.c_str(), buffer.get(), ZIP_FL_ENC_GUESS);
  if (index < 0) fail("can't store '", member.name, "' in an archive: ", zip_strerror(archive));
  zip_source_keep(buffer.get());
  zip_set_file_compression(archive, index, ZIP_CM_STORE, 0);
}

std::string contents_of(const ZipSource& buffer) {
  zip_stat_t status;
  if (zip_source_stat(buffer.get(), &status) < 0 || zip_source_open(buffer.get()) < 0) {
    fail("can't make an archive: ", zip_error_strerror(zip_source_error(buffer.get())));
  }
  std::string bytes(status.size, '\0');
  zip_source_read(buffer.get(), bytes.data(), bytes.size());
  zip_source_close(buffer.get());
  return bytes;
}

}  // namespace

ZipReader::ZipReader(std::string_view bytes, std::string source)
    : source_(std::move(source)), archive_(open_archive(buffer_over(bytes), ZIP_RDONLY, source_)) {}

ZipReader::ZipReader(const std::string& path)
    : source_(path), archive_(open_archive(source_of_file(path), ZIP_RDONLY, source_)) {}

size_t ZipReader::size() const { return zip_get_num_entries(archive_.get(), 0); }

std::string ZipReader::name(size_t index) const {
  const char* stored = zip_get_name(archive_.get(), index, ZIP_FL_ENC_GUESS);
  if (stored == nullptr) fail(source_, " is damaged: ", cause_of(zip_get_error(archive_.get())));
  return stored;
}

std::string ZipReader::read(size_t index) const {
  const std::string source = concat("'", name(index), "' in ", source_);
  const ZipFile member(zip_fopen_index(archive_.get(), index, 0), zip_fclose);
  if (!member) fail("can't read ", source, ": ", zip_strerror(archive_.get()));
  std::string bytes;
  std::array<char, 1 << 16> block{};
  while (const zip_int64_t count = zip_fread(member.get(), block.data(), block.size())) {
    if (count < 0) fail(source, " is damaged: ", cause_of(zip_file_get_error(member.get())));
    bytes.append(block.data(), count);
  }
  return bytes;
}

ZipCursor::ZipCursor(const ZipReader& archive, size_t index)
    : archive_(archive.archive_.get()),
      index_(index),
      source_(concat("'", archive.name(index), "' in ", archive.source_)),
      file_(nullptr, zip_fclose) {
  zip_stat_t status;
  if (zip_stat_index(archive_, index, 0, &status) == 0)
    is_compressed_ = status.comp_method != ZIP_CM_STORE;
}

std::string ZipCursor::read(uint64_t offset, uint64_t count) {
  if (!file_ || (is_compressed_ && offset < position_)) {
    file_.reset(zip_fopen_index(archive_, index_, 0));
    if (!file_) fail("can't read ", source_, ": ", zip_strerror(archive_));
    position_ = 0;
  }
  if (!is_compressed_ && offset != position_) {
    if (zip_fseek(file_.get(), static_cast<zip_int64_t>(offset), SEEK_SET) < 0) return {};
    position_ = offset;
  }
  std::string bytes;
  std::array<char, 1 << 16> block{};
  while (bytes.size() < count) {
    const bool skips = position_ < offset;
    const uint64_t wanted =
        std::min<uint64_t>(block.size(), skips ? offset - position_ : count - bytes.size());
    const zip_int64_t got = zip_fread(file_.get(), block.data(), wanted);
    if (got < 0) fail(source_, " is damaged: ", cause_of(zip_file_get_error(file_.get())));
    if (got == 0) break;
    position_ += got;
    if (!skips) bytes.append(block.data(), got);
  }
  return bytes;
}

std::string to_zip(std::vector<ZipMember> members) {
  // libzip writes nothing for an archive without members, where readers need the closing record.
  if (members.empty()) return std::string("PK\5\6").append(18, '\0');
  const ZipSource buffer = buffer_over({});
  ZipArchive archive = open_archive(buffer, ZIP_TRUNCATE, "the new archive");
  for (const ZipMember& member : members) add_member(archive.get(), member);
  if (zip_close(archive.get()) < 0) fail("can't make an archive: ", zip_strerror(archive.get()));
  std::ignore = archive.release();  // Closing has freed it.
  members.clear();                  // They can be large, and are about to be copied once more.
  return contents_of(buffer);
}

}  // namespace falconet::cli
