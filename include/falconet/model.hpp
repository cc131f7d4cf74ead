#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "falconet/tensor.hpp"

namespace falconet {

/// Bounds on the resources that a model may use, when it is read and in all its sessions. Exceeding
/// one is an Error of kind `limit`. The defaults lie far above what real models need.
struct Limits {
  /// Bytes of weights and tensors that the model, its sessions and their results hold at once, a
  /// GPU's own memory apart. 0 means as much as the machine has.
  std::size_t memory = 0;
  /// Dimensions of a tensor. At most 64.
  int rank = 16;
  /// Operators in a graph, once its calls are inlined.
  std::int64_t operators = 1'000'000;
  /// The depth to which branches, loops and calls may be nested. At most 1,000.
  int nesting = 100;
  /// Iterations of all loops in one run.
  std::int64_t iterations = std::int64_t{1} << 22;
};

struct ModelOptions {
  /// Which signature of a TFLite model is the default. Empty chooses the first subgraph. The
  /// model's inputs and outputs are the default's, and `Session::signature` runs the others.
  std::string signature;
  Limits limits;
  /// Lets a TFLite model's inputs take other extents than its file declares, as LiteRT's
  /// `resize_tensor_input` does. A layer that the new size doesn't suit is an error in the run.
  bool resizable = false;
  /// ONNX inputs that have a default value in the file, and that the caller will feed instead. They
  /// follow the other inputs, in this order. `Model::optional_inputs` lists the candidates.
  std::vector<std::string> fed_inputs;
  /// Opens a model even if Falconet lacks some of its operators, so that it can be described.
  /// `ModelSummary::unsupported` lists them, and a Session of such a model is an error.
  bool allow_unsupported = false;
  /// A folder in which to keep packed weights, so that later starts map them rather than pack them,
  /// and processes share them. It is created if need be. Empty means no cache. A cache that is
  /// stale, damaged or unwritable only costs time, and a session's log says so.
  std::filesystem::path weight_cache;
};

/// The size and make-up of a model.
struct ModelSummary {
  /// "tflite", "onnx", "armnn" or "builder".
  std::string format;
  /// How often each operator occurs, under its name in the file.
  std::map<std::string, std::int64_t> operators;
  std::int64_t parameters = 0;
  /// The multiply-adds of convolutions and matrix multiplications in one run. Empty if they depend
  /// on the data.
  std::optional<std::int64_t> multiply_adds;
  /// What keeps the model from running: unsupported operators, as keys of `operators`, and then
  /// phrases such as "input 'a': string [?]".
  std::vector<std::string> unsupported;
};

/// See `Model::borrow_files`.
struct BorrowedFiles {
  std::map<std::string, std::span<const std::byte>> contents;
  /// The contents last as long as this does, even if the model doesn't.
  std::shared_ptr<const void> owner;
};

struct FileDetails;

/// A network and its weights. It never changes, and copies of it are cheap and share everything,
/// so any number of threads and sessions may use one.
class FALCONET_API Model {
 public:
  /// Reads a .tflite, .onnx or .armnn file, told apart by content. The file isn't needed
  /// afterwards.
  explicit Model(const std::filesystem::path& path, const ModelOptions& options = {});

  /// Reads a model from the bytes of such a file, which aren't needed afterwards.
  static Model from_bytes(std::span<const std::byte> bytes, const ModelOptions& options = {});

  const std::vector<TensorInfo>& inputs() const;
  const std::vector<TensorInfo>& outputs() const;

  /// The ONNX inputs that have a default value in the file. They are constants, and not among
  /// `inputs`, unless `ModelOptions::fed_inputs` names them.
  const std::vector<TensorInfo>& optional_inputs() const;

  /// The index of an input or output. A TFLite tensor may be given by its name in the signature or
  /// by its own. For an unknown name, these throw an Error that suggests valid ones.
  std::size_t input_index(std::string_view name) const;
  std::size_t output_index(std::string_view name) const;

  /// The same network, with intermediate tensors added after its outputs. Each name is that of a
  /// tensor in the file's main graph, or of a layer, which stands for its first result.
  Model with_outputs(const std::vector<std::string>& names) const;

  /// The signatures that a TFLite file offers.
  const std::vector<std::string>& signatures() const;

  /// The default among them. It is empty if the model's graph has no signature.
  const std::string& signature() const;

  /// What the file says about the model, such as its "labels", "mean" and "std": an ONNX model's
  /// metadata_props, or the main facts in a TFLite model's metadata. A model whose metadata is
  /// damaged still runs, but this throws an Error.
  const std::map<std::string, std::string>& metadata() const;

  /// The contents of the files that the model was read from, for sending it elsewhere: its own
  /// under the name "", and external data under the relative paths that the model gives. They last
  /// as long as the model. One from a Builder has none.
  std::map<std::string, std::span<const std::byte>> files() const;

  /// The same contents, for as long as the result lasts. A model drops the file's copy of each
  /// weight that it packs. `files` brings those copies back for good, and this only for a while.
  BorrowedFiles borrow_files() const;

  /// Writes the model, atomically, in the format that the path's extension names. A model is
  /// written as ".tflite" only if it came from such a file, and any model as ".onnx". In its own
  /// format it keeps all that its file had. ONNX weights of about 2 GB or more go to the path with
  /// ".data" appended. The files that the model was read from are never replaced.
  ///
  /// `metadata` sets entries such as "labels", "mean" and "std". An empty value removes its entry.
  void save(const std::filesystem::path& path,
            const std::map<std::string, std::string>& metadata = {}) const;

  /// Counts the model's operators, parameters and multiply-adds. `shapes` has one shape for each
  /// input. Without it, multiply-adds are counted for the declared shapes, with 1 for each open
  /// dimension.
  ModelSummary summary(std::span<const Shape> shapes = {}) const;

  /// Internal to Falconet.
  struct Impl;
  FileDetails file_details(std::size_t tflite_subgraph) const;
  explicit Model(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}
  const std::shared_ptr<Impl>& impl() const { return impl_; }

 private:
  std::shared_ptr<Impl> impl_;
};

}  // namespace falconet
