#pragma once

// FlatBuffers tables that can be changed and written again, with no generated code.

#include <map>
#include <variant>

#include "formats/flatbuffer.hpp"

namespace falconet {

/// Says which fields of a table refer to other data. A file doesn't record that, and it is all that
/// copying a table needs to know of its schema. Every other field is a scalar.
struct FlatLayout {
  enum class Kind : std::uint8_t { string, strings, list, table, tables, union_value };
  struct Reference {
    int field = 0;
    Kind kind = Kind::string;
    /// For a list of scalars.
    size_t element_size = 1;
    /// For a table or a list of tables, its layout. For a union, those of its members, by their
    /// code less one. The code is in the field before.
    std::vector<FlatLayout> layouts;
  };

  static Reference string(int field) { return {field, Kind::string}; }
  static Reference list(int field, size_t element_size) {
    return {field, Kind::list, element_size};
  }
  static Reference table(int field, FlatLayout of) {
    return {field, Kind::table, 0, {std::move(of)}};
  }
  static Reference tables(int field, FlatLayout of) {
    return {field, Kind::tables, 0, {std::move(of)}};
  }
  static Reference one_of(int field, std::vector<FlatLayout> members) {
    return {field, Kind::union_value, 0, std::move(members)};
  }

  /// The number of fields in the newest schema. A later one is refused, since it may be a
  /// reference.
  int count = 0;
  std::vector<Reference> references;
};

/// A table, with all that it refers to. Fields go by their numbers in the schema.
class FlatObject {
 public:
  /// A deep copy. Throws Error if the table has a field or a union member that `layout` lacks.
  /// The fields in `omitted` aren't copied, and the layout needn't describe them.
  static FlatObject copy_of(const Table& table, const FlatLayout& layout,
                            std::initializer_list<int> omitted = {});

  bool has(int field) const { return fields_.contains(field); }
  bool empty() const { return fields_.empty(); }
  void erase(int field) { fields_.erase(field); }

  /// `T` must have the size that the schema gives the field. Enums and booleans have one byte.
  template <class T>
  T scalar(int field, T otherwise = {}) const {
    if (const auto* found = find<Scalar>(field)) std::memcpy(&otherwise, &found->bits, sizeof(T));
    return otherwise;
  }
  template <class T>
  FlatObject& set(int field, T value) {
    Scalar scalar{0, sizeof(T)};
    std::memcpy(&scalar.bits, &value, sizeof(T));
    fields_[field] = scalar;
    return *this;
  }

  template <class T>
  std::vector<T> list(int field) const {
    const auto* found = find<List>(field);
    if (found == nullptr) return {};
    std::vector<T> items(found->elements.size() / sizeof(T));
    std::copy_n(found->elements.data(), items.size() * sizeof(T),
                reinterpret_cast<std::byte*>(items.data()));
    return items;
  }
  template <class T>
  FlatObject& set_list(int field, const std::vector<T>& items) {
    return set_bytes(field, Bytes::copy_of(items.data(), items.size() * sizeof(T)), sizeof(T));
  }
  /// Shares `elements` rather than copies them. They are written at a multiple of `alignment`.
  FlatObject& set_bytes(int field, Bytes elements, size_t element_size = 1, size_t alignment = 1);

  std::string string(int field) const;
  FlatObject& set_string(int field, std::string text);

  /// Each returns what the field holds, after making it if it is absent.
  FlatObject& table(int field);
  std::vector<FlatObject>& tables(int field);

  /// A whole FlatBuffer with this as its root. `identifier` has four letters. Throws Error if the
  /// result would exceed the format's limit of 2 GB.
  Bytes serialise(std::string_view identifier) const;

 private:
  class Writer;
  struct Scalar {
    std::uint64_t bits = 0;
    size_t size = 0;
  };
  struct List {
    Bytes elements;
    size_t element_size = 1;
    size_t alignment = 1;
  };
  struct Tables {
    std::vector<FlatObject> items;
    /// Otherwise the field refers to the one item itself.
    bool is_list = true;
  };

  template <class T>
  const T* find(int field) const {
    const auto found = fields_.find(field);
    return found == fields_.end() ? nullptr : std::get_if<T>(&found->second);
  }
  void copy_reference(const Table& table, const FlatLayout::Reference& reference);

  std::map<int, std::variant<Scalar, List, std::string, std::vector<std::string>, Tables>> fields_;
};

}  // namespace falconet
