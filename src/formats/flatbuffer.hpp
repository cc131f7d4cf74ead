#pragma once

// Reads FlatBuffers by field number, with no generated code. Each access is bounds-checked when it
// is made.

#include <algorithm>
#include <cstring>
#include <set>
#include <string>
#include <vector>

#include "base/bytes.hpp"
#include "base/sizes.hpp"

namespace falconet {

/// The file that Tables read. It must outlive them.
struct FlatFile {
  FlatFile(Bytes contents, std::string_view format_name);

  Bytes bytes;
  /// What errors call the format, such as "TFLite".
  std::string_view format;
  /// How many more bytes may be copied out. Many tables can point at one list, so without a budget
  /// a small file could describe a model of any size.
  int64_t budget;
};

/// A FlatBuffers table. An absent one converts to false, and gives every field's default. An
/// accessor throws Error if the field lies outside the file.
class Table {
 public:
  Table() = default;
  static Table root(FlatFile& file);

  explicit operator bool() const { return file_ != nullptr; }

  template <class T>
  T scalar(int field, T otherwise = {}) const {
    if (const size_t at = locate(field, sizeof(T))) {
      std::memcpy(&otherwise, file_->bytes.data() + at, sizeof(T));
    }
    return otherwise;
  }
  bool flag(int field, bool otherwise = false) const {
    return scalar<std::uint8_t>(field, otherwise ? 1 : 0) != 0;
  }
  /// A one-byte enum, such as Padding or ActivationFunctionType.
  int code(int field) const { return scalar<std::uint8_t>(field); }
  std::int32_t integer(int field, std::int32_t otherwise = 0) const {
    return scalar(field, otherwise);
  }
  float real(int field) const { return scalar<float>(field); }

  template <class T>
  std::vector<T> list(int field) const {
    const Bytes source = elements(field, sizeof(T));
    spend(source.size());
    std::vector<T> items(source.size() / sizeof(T));
    std::copy_n(source.data(), source.size(), reinterpret_cast<std::byte*>(items.data()));
    return items;
  }
  /// A list of int32, widened.
  Shape integers(int field) const;
  std::string string(int field) const;
  /// A list of bytes or wider elements, as a slice of the file.
  Bytes bytes(int field, size_t element_size = 1) const { return elements(field, element_size); }
  /// The same for bytes that may instead follow the FlatBuffer, which can't exceed 2 GB. Their
  /// offset and size are then in `offset_field` and the field after it.
  Bytes large_bytes(int field, int offset_field) const;

  Table table(int field) const;
  std::vector<Table> tables(int field) const;
  std::vector<std::string> strings(int field) const;

  /// The 1, 2, 4 or 8 bytes that start with a scalar of unknown type. A file doesn't record a
  /// field's size, so they may end in padding.
  Bytes scalar_bytes(int field) const;

  /// The numbers of the fields that the file gives.
  std::vector<int> fields() const;
  /// Returns a copy that inserts into `asked` the number of each field that is read through it.
  Table recording(std::set<int>& asked) const;
  /// Counts fields as read, for options whose values can't change the result.
  void ignore(std::initializer_list<int> fields) const;

  /// Charges the file's budget, for work that grows faster than the bytes that ask for it.
  void spend(size_t size) const;

 private:
  Table(FlatFile& file, size_t position);

  /// The position of a field in the file, or 0 if it is left out.
  size_t locate(int field, size_t size) const;
  Bytes elements(int field, size_t element_size) const;
  /// The list that the offset at `position` refers to.
  Bytes elements_at(size_t position, size_t element_size) const;

  FlatFile* file_ = nullptr;
  size_t position_ = 0;
  std::set<int>* asked_ = nullptr;
};

}  // namespace falconet
