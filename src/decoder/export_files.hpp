#pragma once

// Finds and opens the files of an exported model.

#include "decoder/settings.hpp"

namespace falconet::decoder {

struct Export {
  Model decoder;
  /// optimum's decoder_model.onnx, where `decoder` is decoder_with_past_model.onnx. It reads a
  /// history's first tokens, and makes the caches.
  std::optional<Model> first_step;
  std::optional<Model> encoder;
  Settings settings;
};

/// `path` is a folder, or a decoder's file.
Export open_export(const std::filesystem::path& path, const DecoderOptions& options);

Export export_of(const Model& model, const DecoderOptions& options);

}  // namespace falconet::decoder
