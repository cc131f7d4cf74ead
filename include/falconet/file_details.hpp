#pragma once

// What a model's file says that has no bearing on running it. Python's stand-ins for LiteRT and
// ONNX Runtime need these facts, because the classes that they imitate report them.
//
// This header is internal to Falconet, and may change in any release.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace falconet {

/// The descriptive fields of an ONNX file's ModelProto and of its main graph.
struct OnnxDetails {
  std::string producer_name;
  std::string domain;
  std::optional<std::int64_t> model_version;
  std::string doc_string;
  std::string graph_name;
  std::string graph_doc_string;
};

/// A TFLite file's signatures and one of its subgraphs. Each field is as the schema defines it and
/// as the file stores it, so tensor indices may be out of range.
struct TfliteDetails {
  struct Tensor {
    std::string name;
    /// A value of the schema's TensorType.
    int type = 0;
    std::vector<std::int64_t> shape;
    std::vector<std::int64_t> shape_signature;
    std::vector<float> scales;
    std::vector<std::int64_t> zero_points;
    int quantised_dimension = 0;
    bool is_variable = false;
    /// How many of the subgraph's operators give it as a result.
    int writers = 0;
    /// Where a constant's elements lie in the file. The size is 0 if it has none, or is sparse.
    std::int64_t data_offset = 0;
    std::int64_t data_size = 0;
  };
  struct Signature {
    std::string key;
    std::int64_t subgraph = 0;
    /// Tensor indices in the signature's subgraph, by their names in the signature.
    std::map<std::string, std::int64_t> inputs;
    std::map<std::string, std::int64_t> outputs;
  };

  std::vector<Signature> signatures;
  std::int64_t subgraph_count = 0;
  /// The subgraph's tensors, and the indices of its inputs and outputs among them.
  std::vector<Tensor> tensors;
  std::vector<std::int64_t> inputs;
  std::vector<std::int64_t> outputs;
};

/// The member for the model's format is set. Neither is set for a model from a Builder.
struct FileDetails {
  std::optional<OnnxDetails> onnx;
  std::optional<TfliteDetails> tflite;
};

}  // namespace falconet
