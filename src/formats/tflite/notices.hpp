#pragma once

// The warnings that only TFLite files need: about custom options, and operators' versions.

#include "formats/field_notices.hpp"
#include "formats/tflite/custom_options.hpp"

namespace falconet::tflite {

/// The newest version of an operator that the importer knows.
int newest_version(std::string_view kind);

class SchemaNotices : public FieldNotices {
 public:
  using FieldNotices::check_options;
  /// Warns of the custom options that an operator's parser has left unread.
  void check_options(std::string_view kind, const NamedOptions& options);
  /// Warns if an operator's version is newer than any that the importer knows.
  void check_version(std::string_view kind, int version);
};

}  // namespace falconet::tflite
