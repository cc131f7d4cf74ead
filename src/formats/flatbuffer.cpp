#include "formats/flatbuffer.hpp"

#include <flatbuffers/table.h>

#include <bit>

#include "base/error.hpp"

namespace falconet {
namespace {

constexpr size_t offset_size = sizeof(flatbuffers::uoffset_t);

/// Where a field's offset lies in its table's vtable, which starts with two sizes.
flatbuffers::voffset_t entry_of(int field) {
  return static_cast<flatbuffers::voffset_t>((field + 2) * sizeof(flatbuffers::voffset_t));
}

flatbuffers::Verifier verifier_of(const FlatFile& file) {
  const size_t size = std::min<size_t>(file.bytes.size(), FLATBUFFERS_MAX_BUFFER_SIZE - 1);
  return {file.bytes.as<const uint8_t>(), size};
}

void require_sound(bool holds, const FlatFile& file) {
  require(holds,
          "the {} file is cut short or damaged: it refers to data that its {} bytes don't "
          "hold. Download or convert it again",
          file.format, file.bytes.size());
}

/// Where the offset that is stored at `position` leads.
size_t follow(const FlatFile& file, size_t position) {
  const size_t offset = verifier_of(file).VerifyOffset(position);
  require_sound(offset != 0, file);
  return position + offset;
}

}  // namespace

FlatFile::FlatFile(Bytes contents, std::string_view format_name)
    : bytes(std::move(contents)),
      format(format_name),
      budget(16 * std::min<int64_t>(std::ssize(bytes.span()), 1 << 28) + (1 << 24)) {}

Table::Table(FlatFile& file, size_t position) : file_(&file), position_(position) {
  spend(sizeof(Table));
  require_sound(verifier_of(file).VerifyTableStart(file.bytes.as<const uint8_t>() + position),
                file);
}

Table Table::root(FlatFile& file) { return {file, follow(file, 0)}; }

void Table::spend(size_t size) const {
  if (size == 0) return;
  file_->budget -= static_cast<int64_t>(size);
  require(file_->budget >= 0,
          "the {} file is damaged: it describes far more than its {} bytes can hold", file_->format,
          file_->bytes.size());
}

size_t Table::locate(int field, size_t size) const {
  if (file_ == nullptr) return 0;
  ignore({field});
  const auto* table = reinterpret_cast<const flatbuffers::Table*>(file_->bytes.data() + position_);
  const size_t offset = table->GetOptionalFieldOffset(entry_of(field));
  if (offset == 0) return 0;
  require_sound(verifier_of(*file_).Verify(position_ + offset, size), *file_);
  return position_ + offset;
}

Bytes Table::elements(int field, size_t element_size) const {
  const size_t at = locate(field, offset_size);
  return at == 0 ? Bytes() : elements_at(at, element_size);
}

Bytes Table::elements_at(size_t position, size_t element_size) const {
  const size_t start = follow(*file_, position);
  size_t end = 0;
  require_sound(verifier_of(*file_).VerifyVectorOrString(file_->bytes.as<const uint8_t>() + start,
                                                         element_size, &end),
                *file_);
  return file_->bytes.slice(start + offset_size, end - start - offset_size);
}

Shape Table::integers(int field) const {
  const std::vector<int32_t> narrow = list<int32_t>(field);
  return {narrow.begin(), narrow.end()};
}

std::string Table::string(int field) const {
  const std::vector<char> letters = list<char>(field);
  return {letters.begin(), letters.end()};
}

Bytes Table::large_bytes(int field, int offset_field) const {
  const auto offset = scalar<uint64_t>(offset_field);
  const auto size = scalar<uint64_t>(offset_field + 1);
  if (offset <= 1) return bytes(field);  // The converter writes 1 as a placeholder.
  require_sound(offset <= file_->bytes.size() && size <= file_->bytes.size() - offset, *file_);
  return file_->bytes.slice(offset, size);
}

Table Table::table(int field) const {
  const size_t at = locate(field, offset_size);
  return at == 0 ? Table() : Table(*file_, follow(*file_, at));
}

std::vector<Table> Table::tables(int field) const {
  const Bytes offsets = elements(field, offset_size);
  std::vector<Table> items;
  for (size_t at = 0; at < offsets.size(); at += offset_size) {
    items.push_back({*file_, follow(*file_, offsets.data() - file_->bytes.data() + at)});
  }
  return items;
}

std::vector<std::string> Table::strings(int field) const {
  const Bytes offsets = elements(field, offset_size);
  std::vector<std::string> items;
  for (size_t at = 0; at < offsets.size(); at += offset_size) {
    const Bytes letters = elements_at(offsets.data() - file_->bytes.data() + at, 1);
    spend(sizeof(std::string) + letters.size());
    items.emplace_back(letters.as<char>(), letters.size());
  }
  return items;
}

Bytes Table::scalar_bytes(int field) const {
  const size_t at = locate(field, 1);
  if (at == 0) return {};
  // A scalar is aligned to its size, and ends before the next field.
  size_t room = std::min({sizeof(uint64_t), at & (~at + 1), file_->bytes.size() - at});
  for (const int other : fields()) {
    if (const size_t next = locate(other, 1); next > at) room = std::min(room, next - at);
  }
  return file_->bytes.slice(at, std::bit_floor(room));
}

std::vector<int> Table::fields() const {
  if (file_ == nullptr) return {};
  const auto* table = reinterpret_cast<const flatbuffers::Table*>(file_->bytes.data() + position_);
  const int size = flatbuffers::ReadScalar<flatbuffers::voffset_t>(table->GetVTable());
  spend(size);
  std::vector<int> given;
  for (int field = 0; entry_of(field) < size; ++field) {
    if (table->GetOptionalFieldOffset(entry_of(field)) != 0) given.push_back(field);
  }
  return given;
}

Table Table::recording(std::set<int>& asked) const {
  Table copy = *this;
  copy.asked_ = &asked;
  return copy;
}

void Table::ignore(std::initializer_list<int> fields) const {
  if (asked_ != nullptr) asked_->insert(fields);
}

}  // namespace falconet
