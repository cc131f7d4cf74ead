#pragma once

// The JSON files that exporters write beside a model.

#include "falconet/decoder.hpp"

namespace falconet::decoder {

/// Stands in `Settings::prefix` for the likeliest of `Settings::languages`.
constexpr Token detected_language = -1;

/// A number that the files don't give is 0.
struct Settings {
  /// From genai_config.json: the models' files, the roles of the decoder's inputs and outputs by
  /// name, and pairs of a cache's input and output names, in which "%d" stands for the layer.
  std::string decoder_file;
  std::string encoder_file;
  std::map<std::string, std::string> roles;
  std::map<std::string, std::string> cache_patterns;

  int64_t context_length = 0;
  int64_t kv_heads = 0;
  int64_t head_size = 0;

  std::vector<Token> stop_tokens;
  std::vector<Token> suppressed_tokens;
  /// Suppressed only as the first token after `prefix`.
  std::vector<Token> suppressed_at_start;
  /// The tokens with which an encoder-decoder's history starts.
  std::vector<Token> prefix;
  std::vector<Token> languages;
};

/// The contents of the files, each of which may be absent.
struct SettingsFiles {
  std::optional<std::string> config;
  std::optional<std::string> generation_config;
  std::optional<std::string> genai_config;
};

/// Reads those that the folder has.
SettingsFiles read_settings_files(const std::filesystem::path& folder);

/// Each file overrides those before it. Unknown keys are ignored, and a known key with a value of
/// the wrong kind is an error.
Settings parse_settings(const SettingsFiles& files);

}  // namespace falconet::decoder
