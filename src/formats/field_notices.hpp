#pragma once

// Collects warnings about the parts of a FlatBuffer that an importer doesn't understand. The file
// holds no field names, so a field from a newer schema can be reported only by number.

#include "formats/flatbuffer.hpp"

namespace falconet {

class FieldNotices {
 public:
  /// Keeps a line once, however often it is added.
  void add(std::string line);

  /// Warns of any field after the first `known` in a structural table, such as a Tensor.
  void check_fields(std::string_view owner, const Table& table, int known);
  /// Warns of the options that an operator's parser has left unread.
  void check_options(std::string_view kind, const Table& options, const std::set<int>& asked);

  std::vector<std::string> lines() const { return {lines_.begin(), lines_.end()}; }

 protected:
  /// How each warning about a field ends.
  static constexpr std::string_view ignored =
      "which Falconet doesn't know and ignores, so results may be wrong";

 private:
  std::set<std::string> lines_;
};

}  // namespace falconet
