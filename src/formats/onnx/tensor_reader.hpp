#pragma once

#include <filesystem>
#include <map>

#include "formats/onnx/attributes.hpp"

namespace falconet::onnx {

struct NamedLiteral {
  std::string_view name;
  Literal literal;
};

/// Reads TensorProto and SparseTensorProto messages that lie within `file`. Large contents stay in
/// the file's bytes, or in those of the external file that holds them.
class TensorReader {
 public:
  TensorReader(Bytes file, std::filesystem::path folder)
      : file_(std::move(file)), folder_(std::move(folder)) {}

  NamedLiteral dense(std::string_view message);
  NamedLiteral sparse(std::string_view message);

  /// The external files that were read, under the relative paths that the model gives.
  const std::map<std::string, Bytes>& locations() const { return locations_; }

 private:
  struct Header;

  Bytes packed_contents(const Header& header, size_t size);
  Bytes external_contents(const Header& header, size_t size);
  const Bytes& external_file(std::string_view location);

  Bytes file_;
  std::filesystem::path folder_;
  std::map<std::filesystem::path, Bytes> external_files_;
  std::map<std::string, Bytes> locations_;
};

}  // namespace falconet::onnx
