// Reads the descriptive fields of an ONNX file. The field numbers are those of onnx.proto.

#include "formats/file_details.hpp"

#include "formats/onnx/reader/wire.hpp"

namespace falconet {
namespace {

void read_graph_details(std::string_view graph, OnnxDetails& details) {
  for (onnx::Fields field(graph); field.next();) {
    if (field.number() == 2) details.graph_name = field.bytes();
    if (field.number() == 10) details.graph_doc_string = field.bytes();
  }
}

}  // namespace

OnnxDetails read_onnx_details(const Bytes& file) {
  // The importer has walked both of these messages, so protozero has no cause to throw.
  OnnxDetails details;
  for (onnx::Fields field({file.as<char>(), file.size()}); field.next();) {
    switch (field.number()) {
      case 2: details.producer_name = field.bytes(); break;
      case 4: details.domain = field.bytes(); break;
      case 5: details.model_version = field.integer(); break;
      case 6: details.doc_string = field.bytes(); break;
      case 7: read_graph_details(field.bytes(), details); break;
      default: break;
    }
  }
  return details;
}

}  // namespace falconet
