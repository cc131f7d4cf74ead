#pragma once

// Reads the files that -i names, and matches them to the model's inputs.

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "image_input.hpp"
#include "ports.hpp"

namespace falconet::cli {

/// Returns a tensor for each port, which has no storage if no file was given for it. The session
/// checks their types and shapes later.
std::vector<Tensor> read_inputs(const InputPorts& ports, const Options& options);

/// The path that stands for frames on standard input.
constexpr std::string_view standard_input = "-";

/// The image input that a run's results refer to: the folder or the stream of frames if one was
/// given, and otherwise the first image.
struct ImageSource {
  enum class Kind : uint8_t { file, folder, frames };

  Kind kind = Kind::file;
  std::string path;
  size_t port = 0;
  ImagePreprocessor preprocessor;
  /// The ports without a file whose values follow from the picture, as DETR's mask does.
  std::map<size_t, TensorInfo> companions;
  /// Only a file has these.
  std::string bytes;
  vision::FrameLayout layout;

  bool feeds(size_t index) const { return index == port || companions.contains(index); }

  /// Sets the companions among `tensors`, for a picture of that layout.
  void add_companions(std::vector<Tensor>& tensors, const vision::FrameLayout& picture) const;
};

struct Inputs {
  std::vector<Tensor> tensors;
  std::optional<ImageSource> pictures;
};

/// As `read_inputs`, but one input may be a folder or a stream of frames, whose tensor is left
/// without storage.
Inputs collect_inputs(const InputPorts& ports, const Options& options);

}  // namespace falconet::cli
