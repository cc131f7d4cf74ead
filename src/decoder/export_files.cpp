#include "decoder/export_files.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "platform/errors.hpp"
#include "platform/paths.hpp"

namespace falconet::decoder {
namespace {

namespace fs = std::filesystem;

// How the names of optimum's files start. A quantised set adds one suffix, such as "_int8", to all.
constexpr std::string_view merged_stem = "decoder_model_merged";
constexpr std::string_view with_past_stem = "decoder_with_past_model";
constexpr std::string_view first_step_stem = "decoder_model";
constexpr std::string_view encoder_stem = "encoder_model";

/// Many repositories keep their settings at the top, and their models in this subfolder.
constexpr std::string_view models_subfolder = "onnx";

bool is_present(const fs::path& path) {
  std::error_code error;
  return fs::exists(path, error);
}

bool is_empty(const SettingsFiles& files) {
  return !files.config && !files.generation_config && !files.genai_config;
}

Settings settings_for(const fs::path& models_folder, const DecoderOptions& options) {
  if (!options.settings.empty()) {
    const SettingsFiles files = read_settings_files(options.settings);
    if (is_empty(files)) {
      fail(Error::Kind::io,
           "`settings` is '{}', which isn't a folder that holds genai_config.json, config.json or "
           "generation_config.json",
           to_utf8(options.settings));
    }
    return parse_settings(files);
  }
  if (models_folder.empty()) return {};
  SettingsFiles files = read_settings_files(models_folder);
  const fs::path folder = (models_folder / "").parent_path();
  if (is_empty(files) && folder.filename() == models_subfolder) {
    files = read_settings_files(folder.parent_path());
  }
  return parse_settings(files);
}

/// The names of the folder's models, apart from encoders, in alphabetical order.
std::vector<std::string> decoder_names_in(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator it(folder, error); !error && it != fs::directory_iterator();
       it.increment(error)) {
    std::string extension = to_utf8(it->path().extension());
    for (char& letter : extension) letter = static_cast<char>(letter | 0x20);
    const std::string name = to_utf8(it->path().filename());
    if (name.starts_with('.') || name.starts_with(encoder_stem)) continue;
    if (extension == ".onnx" || extension == ".tflite") names.push_back(name);
  }
  if (error)
    fail(Error::Kind::io, "can't read '{}': {}", to_utf8(folder), platform::message_of(error));
  std::ranges::sort(names);
  return names;
}

fs::path decoder_file_in(const fs::path& folder) {
  const std::vector<std::string> names = decoder_names_in(folder);
  if (names.empty()) {
    if (is_present(folder / models_subfolder)) return decoder_file_in(folder / models_subfolder);
    fail(Error::Kind::io,
         "the folder '{}' holds no decoder as an .onnx or .tflite file; export the model first, as "
         "with `optimum-cli export onnx`",
         to_utf8(folder));
  }
  if (names.size() == 1) return folder / path_from_utf8(names[0]);
  for (const std::string_view stem : {merged_stem, with_past_stem, {"model"}, first_step_stem}) {
    const std::string plain = text("{}.onnx", stem);
    if (std::ranges::count(names, plain) > 0) return folder / plain;
    // A folder may hold nothing but one quantised set.
    const auto has_stem = [&](const std::string& name) { return name.starts_with(stem); };
    if (stem.starts_with("decoder") && std::ranges::count_if(names, has_stem) == 1) {
      return folder / path_from_utf8(*std::ranges::find_if(names, has_stem));
    }
  }
  fail(Error::Kind::invalid_argument,
       "the folder '{}' holds {} models, such as '{}' and '{}'; pass the path of one",
       to_utf8(folder), names.size(), names[0], names[1]);
}

/// The path of another file in the same set of optimum's, or an empty path if `file` isn't in one.
fs::path sibling_of(const fs::path& file, std::string_view sibling_stem) {
  const std::string name = to_utf8(file.filename());
  for (const std::string_view stem : {merged_stem, with_past_stem, first_step_stem}) {
    if (!name.starts_with(stem)) continue;
    return file.parent_path() /
           path_from_utf8(text("{}{}", sibling_stem, name.substr(stem.size())));
  }
  return {};
}

}  // namespace

Export open_export(const fs::path& path, const DecoderOptions& options) {
  std::error_code error;
  const bool is_folder = fs::is_directory(path, error);
  if (error)
    fail(Error::Kind::io, "can't read '{}': {}", to_utf8(path), platform::message_of(error));
  const fs::path folder = is_folder ? path : path.has_parent_path() ? path.parent_path() : ".";
  Settings settings = settings_for(folder, options);
  fs::path file = path;
  if (is_folder) {
    file = settings.decoder_file.empty() ? decoder_file_in(folder)
                                         : folder / path_from_utf8(settings.decoder_file);
  }

  const fs::path with_past = sibling_of(file, with_past_stem);
  const bool is_pair = !to_utf8(file.filename()).starts_with(merged_stem) && is_present(with_past);
  const auto open = [&](const fs::path& it) { return Model(it, options.model); };
  Export result{.decoder = open(is_pair ? with_past : file), .encoder = options.encoder};
  if (is_pair) result.first_step = open(sibling_of(file, first_step_stem));
  if (!result.encoder && !settings.encoder_file.empty()) {
    result.encoder = open(folder / path_from_utf8(settings.encoder_file));
  } else if (!result.encoder && is_present(sibling_of(file, encoder_stem))) {
    result.encoder = open(sibling_of(file, encoder_stem));
  }
  result.settings = std::move(settings);
  return result;
}

Export export_of(const Model& model, const DecoderOptions& options) {
  return {.decoder = model, .encoder = options.encoder, .settings = settings_for({}, options)};
}

}  // namespace falconet::decoder
