#pragma once

// Reads the constant tensors of an ONNX file, including sparse ones and external data.

#include <filesystem>
#include <map>

#include "formats/onnx/reader/attributes.hpp"

namespace falconet::onnx {

struct NamedLiteral {
  std::string_view name;
  Literal literal;
};

/// Reads TensorProto and SparseTensorProto messages that lie within `file`. Large contents stay in
/// the file's bytes, or in those of the external file that holds them.
class TensorReader {
 public:
  /// `path` is empty for a model that is given as bytes, whose external data is then in `files`.
  TensorReader(Bytes file, std::filesystem::path path, std::map<std::string, Bytes> files)
      : file_(std::move(file)), path_(std::move(path)), locations_(std::move(files)) {}

  NamedLiteral dense(std::string_view message);
  NamedLiteral sparse(std::string_view message);

  /// The elements of a dense tensor as `raw_data` would hold them.
  Bytes raw_contents(std::string_view message);

  /// The external files that were read, under the relative paths that the model gives.
  const std::map<std::string, Bytes>& locations() const { return locations_; }

 private:
  struct Header;

  Bytes checked_contents(const Header& header);
  Bytes packed_contents(const Header& header, size_t size);
  Bytes external_contents(const Header& header, size_t size);
  const Bytes& external_file(std::string_view location);

  Bytes file_;
  std::filesystem::path path_;
  std::map<std::filesystem::path, Bytes> external_files_;
  std::map<std::string, Bytes> locations_;
};

}  // namespace falconet::onnx
