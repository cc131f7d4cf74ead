#include "formats/field_notices.hpp"

#include "base/error.hpp"

namespace falconet {

void FieldNotices::add(std::string line) {
  // A damaged file could otherwise give thousands.
  constexpr size_t max_lines = 100;
  if (lines_.size() < max_lines) lines_.insert(std::move(line));
}

void FieldNotices::check_fields(std::string_view owner, const Table& table, int known) {
  for (const int field : table.fields()) {
    if (field >= known) add(text("{} has the field number {}, {}", owner, field, ignored));
  }
}

void FieldNotices::check_options(std::string_view kind, const Table& options,
                                 const std::set<int>& asked) {
  for (const int field : options.fields()) {
    if (!asked.contains(field)) add(text("{} has the option number {}, {}", kind, field, ignored));
  }
}

}  // namespace falconet
