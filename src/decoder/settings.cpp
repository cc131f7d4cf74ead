#include "decoder/settings.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/bytes.hpp"
#include "base/error.hpp"

namespace falconet::decoder {
namespace {

using Json = nlohmann::json;

// Real files have a few kilobytes. These bound the memory that the parsed tree can take. The parser
// doesn't recurse, and nothing here copies or prints a tree, so depth needs no limit of its own.
constexpr size_t max_settings_bytes = 4 << 20;
constexpr int64_t max_settings_brackets = 100'000;

/// Python's json module writes these for floats, although JSON has no such words. No setting that
/// matters here is a float, so each becomes a zero, padded so that an error's column stays right.
void replace_non_finite_numbers(std::string& contents) {
  for (const std::string_view word : {"Infinity", "NaN"}) {
    for (size_t at = contents.find(word, 1); at != std::string::npos;
         at = contents.find(word, at + 1)) {
      if (std::string_view(":[,- \t\r\n").find(contents[at - 1]) == std::string_view::npos)
        continue;
      contents.replace(at, word.size(), word.size(), ' ');
      contents.replace(at, 3, "0.0");
    }
  }
}

Json parse_json(std::string_view file, const std::optional<std::string>& given) {
  if (!given) return Json::object();
  std::string contents = *given;
  const auto is_bracket = [](char letter) { return letter == '[' || letter == '{'; };
  if (std::ranges::count_if(contents, is_bracket) > max_settings_brackets) {
    fail(Error::Kind::limit, "{} has more than {} lists and objects, so it is no model's settings",
         file, max_settings_brackets);
  }
  replace_non_finite_numbers(contents);
  Json root;
  try {
    root = Json::parse(contents);
  } catch (const Json::exception& error) {
    // The message starts with a code in brackets, and may end by quoting any amount of the file.
    std::string_view cause = error.what();
    cause.remove_prefix(cause.find(' ') + 1);
    fail(Error::Kind::invalid_model, "{} isn't valid JSON ({}); download or export it again", file,
         cause.substr(0, std::min<size_t>(cause.find("; last read"), 200)));
  }
  require(root.is_object(), "{} must hold a JSON object; download or export it again", file);
  return root;
}

/// A value in a settings file, which may be absent. JSON's null counts as absent.
class Field {
 public:
  Field(std::string_view file, const Json* value, std::string path = {})
      : file_(file),
        value_(value != nullptr && !value->is_null() ? value : nullptr),
        path_(std::move(path)) {}

  explicit operator bool() const { return value_ != nullptr; }

  Field operator[](const std::string& key) const {
    if (value_ == nullptr) return *this;
    expect(value_->is_object(), "an object");
    const auto found = value_->find(key);
    return {file_, found != value_->end() ? &*found : nullptr,
            path_.empty() ? key : text("{}.{}", path_, key)};
  }

  /// This value, or the other if this is absent.
  Field operator|(const Field& other) const { return value_ != nullptr ? *this : other; }

  /// The items of a list, or the values of an object. A single value is a list of one.
  std::vector<Field> items() const {
    std::vector<Field> fields;
    if (value_ == nullptr) return fields;
    for (const Json& item : *value_) fields.emplace_back(file_, &item, path_);
    return fields;
  }

  /// 0 if it is absent.
  int32_t number() const {
    if (value_ == nullptr) return 0;
    expect(value_->is_number_unsigned() && value_->get<uint64_t>() <= INT32_MAX,
           "a whole number from 0 to 2147483647");
    return value_->get<int32_t>();
  }

  /// Some files write -1 for "none", so negative numbers are left out.
  std::vector<Token> tokens() const {
    std::vector<Token> numbers;
    for (const Field& item : items()) {
      if (item && !item.is_negative()) numbers.push_back(item.number());
    }
    return numbers;
  }

  bool is_negative() const {
    return value_ != nullptr && value_->is_number_integer() && !value_->is_number_unsigned();
  }

  /// Empty if it is absent.
  std::string string() const {
    if (value_ == nullptr) return {};
    expect(value_->is_string(), "a string");
    return value_->get<std::string>();
  }

  void expect(bool holds, std::string_view kind) const {
    require(holds, "'{}' in {} must be {}; correct it, or export the model again", path_, file_,
            kind);
  }

 private:
  std::string_view file_;
  const Json* value_;
  std::string path_;
};

/// A settings file mustn't be able to make the decoder read a file outside its folder.
std::string relative_file_name(const Field& field) {
  const std::string name = field.string();
  const std::filesystem::path path(name);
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
  prefix = (either("decoder_start_token_id") | either("bos_token_id")).tokens();
  if (prefix.empty()) return;
  settings.languages = generation["lang_to_id"].tokens();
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

std::optional<std::string> read_settings_file(const std::filesystem::path& path) {
  std::error_code error;
  if (!std::filesystem::exists(std::filesystem::symlink_status(path, error))) return std::nullopt;
  const uintmax_t size = std::filesystem::file_size(path, error);
  if (!error && size > max_settings_bytes) {
    fail(Error::Kind::limit, "'{}' has {} bytes, but a settings file may have at most {}",
         path.string(), size, max_settings_bytes);
  }
  const Bytes bytes = Bytes::read_file(path);
  return std::string(bytes.as<const char>(), bytes.size());
}

}  // namespace

SettingsFiles read_settings_files(const std::filesystem::path& folder) {
  return {read_settings_file(folder / "config.json"),
          read_settings_file(folder / "generation_config.json"),
          read_settings_file(folder / "genai_config.json")};
}

Settings parse_settings(const SettingsFiles& files) {
  const Json config_root = parse_json("config.json", files.config);
  const Json generation_root = parse_json("generation_config.json", files.generation_config);
  const Json genai_root = parse_json("genai_config.json", files.genai_config);
  const Field config("config.json", &config_root);
  const Field generation("generation_config.json", &generation_root);
  const Field genai = Field("genai_config.json", &genai_root)["model"];

  Settings settings;
  read_genai_names(genai, settings);
  read_sizes(config, genai, settings);
  read_prefix(generation, config, settings);
  const auto tokens = [&](const char* key) {
    return (genai[key] | generation[key] | config[key] | config["text_config"][key]).tokens();
  };
  settings.stop_tokens = tokens("eos_token_id");
  settings.suppressed_tokens = tokens("suppress_tokens");
  settings.suppressed_at_start = tokens("begin_suppress_tokens");
  return settings;
}

}  // namespace falconet::decoder
