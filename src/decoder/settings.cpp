#include "decoder/settings.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/settings_file.hpp"
#include "platform/paths.hpp"

namespace falconet::decoder {
namespace {

using Field = SettingsField;

/// Some files write -1 for "none", so negative numbers are left out.
std::vector<Token> tokens_in(const Field& field) {
  std::vector<Token> numbers;
  for (const Field& item : field.items()) {
    if (item && !item.is_negative()) numbers.push_back(item.number());
  }
  return numbers;
}

/// A settings file mustn't be able to make the decoder read a file outside its folder.
std::string relative_file_name(const Field& field) {
  const std::string name = field.string();
  const std::filesystem::path path = path_from_utf8(name);
  field.expect(!path.has_root_path() && std::ranges::count(path, "..") == 0 &&
                   name.find('\0') == std::string::npos,
               "the name of a file within the folder");
  return name;
}

void read_genai_names(const Field& model, Settings& settings) {
  settings.decoder_file = relative_file_name(model["decoder"]["filename"]);
  settings.encoder_file = relative_file_name(model["encoder"]["filename"]);
  const Field inputs = model["decoder"]["inputs"];
  const Field outputs = model["decoder"]["outputs"];
  const auto note_role = [&](const Field& name, const char* role) {
    if (name) settings.roles[name.string()] = role;
  };
  note_role(inputs["input_ids"], "tokens");
  note_role(inputs["attention_mask"], "mask");
  note_role(inputs["position_ids"], "positions");
  note_role(outputs["logits"], "logits");
  for (const char* part : {"key", "value"}) {
    const Field past = inputs[text("past_{}_names", part)];
    const Field present = outputs[text("present_{}_names", part)];
    if (past && present) settings.cache_patterns[past.string()] = present.string();
  }
}

void read_sizes(const Field& config, const Field& genai, Settings& settings) {
  // A multimodal model's file has a section for its language model.
  const Field model = config["text_config"] | config;
  const Field context = genai["context_length"] | model["max_target_positions"] |
                        model["max_position_embeddings"] | model["n_positions"] | model["n_ctx"] |
                        model["max_seq_len"];
  settings.context_length = context.is_negative() ? 0 : context.number();
  settings.kv_heads = genai["decoder"]["num_key_value_heads"].number();
  settings.head_size = genai["decoder"]["head_size"].number();
}

/// Follows `transformers`: the start token, then the forced ones, and for Whisper a language and
/// the token that turns timestamps off.
void read_prefix(const Field& generation, const Field& config, Settings& settings) {
  const auto either = [&](const char* key) { return generation[key] | config[key]; };
  std::vector<Token>& prefix = settings.prefix;
  prefix = tokens_in(either("decoder_start_token_id") | either("bos_token_id"));
  if (prefix.empty()) return;
  settings.languages = tokens_in(generation["lang_to_id"]);
  for (const Field& forced : either("forced_decoder_ids").items()) {
    const std::vector<Field> pair = forced.items();
    forced.expect(pair.size() == 2 && pair[0].number() == std::ssize(prefix),
                  "pairs of a position and a token, with positions that count up from 1");
    forced.expect(pair[1] || !settings.languages.empty(),
                  "without nulls, since there is no 'lang_to_id' to choose from");
    prefix.push_back(pair[1] ? pair[1].number() : detected_language);
  }
  if (prefix.size() == 1) {
    if (!settings.languages.empty()) prefix.push_back(detected_language);
    if (const Field first = either("forced_bos_token_id")) prefix.push_back(first.number());
  }
  const Field no_timestamps = generation["no_timestamps_token_id"];
  if (no_timestamps && prefix.back() != no_timestamps.number()) {
    prefix.push_back(no_timestamps.number());
  }
}

}  // namespace

SettingsFiles read_settings_files(const std::filesystem::path& folder) {
  return {read_settings_file(folder / "config.json"),
          read_settings_file(folder / "generation_config.json"),
          read_settings_file(folder / "genai_config.json")};
}

Settings parse_settings(const SettingsFiles& files) {
  const Field config = Field::parse("config.json", files.config);
  const Field generation = Field::parse("generation_config.json", files.generation_config);
  const Field genai = Field::parse("genai_config.json", files.genai_config)["model"];

  Settings settings;
  read_genai_names(genai, settings);
  read_sizes(config, genai, settings);
  read_prefix(generation, config, settings);
  const auto tokens = [&](const char* key) {
    return tokens_in(genai[key] | generation[key] | config[key] | config["text_config"][key]);
  };
  settings.stop_tokens = tokens("eos_token_id");
  settings.suppressed_tokens = tokens("suppress_tokens");
  settings.suppressed_at_start = tokens("begin_suppress_tokens");
  return settings;
}

}  // namespace falconet::decoder
