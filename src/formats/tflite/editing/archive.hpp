#pragma once

// The zip archive that may follow a model's FlatBuffer. Members are copied as they lie, so nothing
// is ever inflated.

#include "formats/tflite/editable_model.hpp"

namespace falconet::tflite {

/// The members of the archive that `file` ends in, or none if it ends in no archive.
std::vector<PackedFile> read_archive(const Bytes& file);

/// The archive that is to be appended to `start` bytes. It is empty if there are no files.
std::string write_archive(const std::vector<PackedFile>& files, size_t start);

}  // namespace falconet::tflite
