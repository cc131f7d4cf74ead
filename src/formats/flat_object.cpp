#include "formats/flat_object.hpp"

#include <flatbuffers/flatbuffers.h>

#include <ranges>

#include "base/error.hpp"

namespace falconet {
namespace {

/// Calls `action` with a zero of the unsigned type that has `size` bytes.
template <class Action>
auto with_word_of(size_t size, const Action& action) {
  if (size == sizeof(uint64_t)) return action(uint64_t{});
  if (size == sizeof(uint32_t)) return action(uint32_t{});
  return size == sizeof(uint16_t) ? action(uint16_t{}) : action(uint8_t{});
}

[[noreturn]] void refuse_newer(std::string_view what, int number) {
  unsupported(
      "the file has a {}, number {}, that is newer than Falconet's schema, so it can't be written "
      "again. Convert the model with an earlier release of its converter",
      what, number);
}

}  // namespace

FlatObject FlatObject::copy_of(const Table& table, const FlatLayout& layout,
                               std::initializer_list<int> omitted) {
  FlatObject copy;
  for (const int field : table.fields()) {
    if (field >= layout.count) refuse_newer("field", field);
    if (std::ranges::count(omitted, field) > 0) continue;
    const auto reference =
        std::ranges::find(layout.references, field, &FlatLayout::Reference::field);
    if (reference != layout.references.end()) {
      copy.copy_reference(table, *reference);
      continue;
    }
    const Bytes bytes = table.scalar_bytes(field);
    Scalar scalar{0, bytes.size()};
    std::memcpy(&scalar.bits, bytes.data(), bytes.size());
    copy.fields_[field] = scalar;
  }
  return copy;
}

void FlatObject::copy_reference(const Table& source, const FlatLayout::Reference& reference) {
  using Kind = FlatLayout::Kind;
  const int field = reference.field;
  switch (reference.kind) {
    case Kind::string: set_string(field, source.string(field)); break;
    case Kind::strings: fields_[field] = source.strings(field); break;
    case Kind::list: {
      const Bytes elements = source.bytes(field, reference.element_size);
      source.spend(elements.size());
      // A list of bytes may hold a FlatBuffer of its own.
      set_bytes(field, elements, reference.element_size, reference.element_size == 1 ? 16 : 1);
      break;
    }
    case Kind::table: table(field) = copy_of(source.table(field), reference.layouts[0]); break;
    case Kind::tables: {
      std::vector<FlatObject>& items = tables(field);
      for (const Table& item : source.tables(field))
        items.push_back(copy_of(item, reference.layouts[0]));
      break;
    }
    case Kind::union_value: {
      const int member = source.code(field - 1);
      if (member > std::ssize(reference.layouts)) refuse_newer("kind of options", member);
      if (member > 0) table(field) = copy_of(source.table(field), reference.layouts[member - 1]);
      break;
    }
  }
}

FlatObject& FlatObject::set_bytes(int field, Bytes elements, size_t element_size,
                                  size_t alignment) {
  fields_[field] = List{std::move(elements), element_size, std::max(alignment, element_size)};
  return *this;
}

std::string FlatObject::string(int field) const {
  const auto* found = find<std::string>(field);
  return found != nullptr ? *found : "";
}

FlatObject& FlatObject::set_string(int field, std::string text) {
  fields_[field] = std::move(text);
  return *this;
}

FlatObject& FlatObject::table(int field) {
  if (!has(field)) fields_[field] = Tables{std::vector<FlatObject>(1), false};
  return tables(field).at(0);
}

std::vector<FlatObject>& FlatObject::tables(int field) {
  if (!has(field)) fields_[field] = Tables();
  return std::get<Tables>(fields_[field]).items;
}

/// A FlatBuffer is built from its end. So the writer takes fields and items in reverse, and they
/// lie in the file in order.
class FlatObject::Writer {
 public:
  using Offset = flatbuffers::Offset<void>;

  // Only the schema knows a field's default, so every field that is set must be written.
  Writer() { builder.ForceDefaults(true); }

  Offset write(const FlatObject& object) {
    std::vector<std::pair<int, Offset>> references;
    for (const auto& [field, value] : object.fields_ | std::views::reverse) {
      if (std::holds_alternative<Scalar>(value)) continue;
      references.emplace_back(field, std::visit([&](const auto& it) { return add(it); }, value));
    }
    make_room(0);
    const flatbuffers::uoffset_t start = builder.StartTable();
    for (const auto& [field, offset] : references) builder.AddOffset(entry(field), offset);
    for (const auto& field : object.fields_) {
      const auto* scalar = std::get_if<Scalar>(&field.second);
      if (scalar == nullptr) continue;
      with_word_of(scalar->size, [&](auto zero) {
        builder.AddElement(entry(field.first), static_cast<decltype(zero)>(scalar->bits), zero);
      });
    }
    return {builder.EndTable(start)};
  }

  flatbuffers::FlatBufferBuilder builder;

 private:
  static flatbuffers::voffset_t entry(int field) {
    return flatbuffers::FieldIndexToOffset(static_cast<flatbuffers::voffset_t>(field));
  }

  /// The builder itself only asserts that its offsets fit.
  void make_room(size_t size) const {
    constexpr size_t most = (size_t{1} << 31) - (1 << 20);
    if (builder.GetSize() + size > most) {
      fail(Error::Kind::limit, "the model's graph exceeds the 2 GB that a FlatBuffer can hold");
    }
  }

  static Offset add(const Scalar& /*scalar*/) { return {}; }

  Offset add(const List& list) {
    make_room(list.elements.size());
    const size_t count = list.elements.size() / list.element_size;
    builder.ForceVectorAlignment(count, list.element_size, list.alignment);
    return with_word_of(list.element_size, [&](auto zero) {
      decltype(zero)* target = nullptr;
      const Offset offset = builder.CreateUninitializedVector(count, &target).Union();
      std::ranges::copy(list.elements.span(), reinterpret_cast<std::byte*>(target));
      return offset;
    });
  }

  Offset add(const std::string& text) {
    make_room(text.size());
    return builder.CreateString(text).Union();
  }

  Offset add(const std::vector<std::string>& texts) {
    std::vector<Offset> offsets;
    for (const std::string& text : texts) offsets.push_back(add(text));
    return add_offsets(offsets);
  }

  Offset add(const Tables& tables) {
    std::vector<Offset> offsets(tables.items.size());
    for (size_t i = offsets.size(); i-- > 0;) offsets[i] = write(tables.items[i]);
    return tables.is_list ? add_offsets(offsets) : offsets[0];
  }

  Offset add_offsets(const std::vector<Offset>& offsets) {
    make_room(offsets.size() * sizeof(Offset));
    return builder.CreateVector(offsets).Union();
  }
};

Bytes FlatObject::serialise(std::string_view identifier) const {
  Writer writer;
  writer.builder.Finish(writer.write(*this), std::string(identifier).c_str());
  return Bytes::copy_of(writer.builder.GetBufferPointer(), writer.builder.GetSize());
}

}  // namespace falconet
