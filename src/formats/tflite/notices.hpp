#pragma once

// What a TFLite file says that the importer hasn't acted on, as notices for the user. A FlatBuffer
// holds no names, so a field from a newer schema can be given only by its number.

#include "formats/tflite/custom_options.hpp"
#include "formats/tflite/table.hpp"

namespace falconet::tflite {

class Notices {
 public:
  /// Keeps a line once, however often it is added.
  void add(std::string line);

  /// Notices the fields after the first `known` in a table of the file's structure.
  void check_fields(std::string_view owner, const Table& table, int known);
  /// These notice the options that an operator's parser has left unread.
  void check_options(std::string_view kind, const Table& options, const std::set<int>& asked);
  void check_options(std::string_view kind, const NamedOptions& options);
  /// Notices an operator's version if it is newer than the importer.
  void check_version(std::string_view kind, int version);

  std::vector<std::string> lines() const { return {lines_.begin(), lines_.end()}; }

 private:
  std::set<std::string> lines_;
};

}  // namespace falconet::tflite
