#pragma once

// Collects warnings about the parts of a TFLite file that the importer doesn't understand. A
// FlatBuffer holds no field names, so a field from a newer schema can be reported only by number.

#include "formats/tflite/custom_options.hpp"
#include "formats/tflite/flatbuffer.hpp"

namespace falconet::tflite {

/// The newest version of an operator that the importer knows.
int newest_version(std::string_view kind);

class SchemaNotices {
 public:
  /// Keeps a line once, however often it is added.
  void add(std::string line);

  /// Warns of any field after the first `known` in a structural table, such as a Tensor.
  void check_fields(std::string_view owner, const Table& table, int known);
  /// These warn of the options that an operator's parser has left unread.
  void check_options(std::string_view kind, const Table& options, const std::set<int>& asked);
  void check_options(std::string_view kind, const NamedOptions& options);
  /// Warns if an operator's version is newer than any that the importer knows.
  void check_version(std::string_view kind, int version);

  std::vector<std::string> lines() const { return {lines_.begin(), lines_.end()}; }

 private:
  std::set<std::string> lines_;
};

}  // namespace falconet::tflite
