#include "base/settings_file.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/bytes.hpp"
#include "base/error.hpp"
#include "platform/paths.hpp"

namespace falconet {
namespace {

using Json = nlohmann::json;

// The parser doesn't recurse, and nothing here copies or prints a tree, so depth needs no limit of
// its own.
constexpr int64_t max_settings_brackets = 100'000;

/// Python's json module writes these for floats, although JSON has no such words. No setting that
/// Falconet reads may have one, so each becomes a zero, padded so that an error's column stays
/// right.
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

}  // namespace

std::optional<std::string> read_settings_file(const std::filesystem::path& path) {
  std::error_code error;
  if (!std::filesystem::exists(std::filesystem::symlink_status(path, error))) return std::nullopt;
  const uintmax_t size = std::filesystem::file_size(path, error);
  if (!error && size > max_settings_bytes) {
    fail(Error::Kind::limit, "'{}' has {} bytes, but a settings file may have at most {}",
         to_utf8(path), size, max_settings_bytes);
  }
  const Bytes bytes = Bytes::read_file(path);
  return std::string(bytes.as<const char>(), bytes.size());
}

SettingsField SettingsField::parse(std::string_view file,
                                   const std::optional<std::string>& contents) {
  SettingsField root;
  root.file_ = file;
  root.value_ = std::make_shared<const Json>(parse_json(file, contents));
  return root;
}

SettingsField SettingsField::child(const Json* value, std::string path) const {
  SettingsField field;
  field.file_ = file_;
  if (value != nullptr && !value->is_null()) field.value_ = {value_, value};
  field.path_ = std::move(path);
  return field;
}

SettingsField SettingsField::operator[](const std::string& key) const {
  if (!value_) return *this;
  expect(is_object(), "an object");
  const auto found = value_->find(key);
  return child(found != value_->end() ? &*found : nullptr,
               path_.empty() ? key : text("{}.{}", path_, key));
}

std::vector<SettingsField> SettingsField::items() const {
  std::vector<SettingsField> fields;
  if (!value_) return fields;
  for (const Json& item : *value_) fields.push_back(child(&item, path_));
  return fields;
}

std::vector<std::string> SettingsField::keys() const {
  std::vector<std::string> names;
  if (!value_) return names;
  expect(is_object(), "an object");
  for (auto entry = value_->begin(); entry != value_->end(); ++entry) names.push_back(entry.key());
  return names;
}

bool SettingsField::is_object() const { return value_ && value_->is_object(); }

bool SettingsField::is_negative() const {
  return value_ && value_->is_number_integer() && !value_->is_number_unsigned();
}

int32_t SettingsField::number() const {
  if (!value_) return 0;
  expect(value_->is_number_unsigned() && value_->get<uint64_t>() <= INT32_MAX,
         "a whole number from 0 to 2147483647");
  return value_->get<int32_t>();
}

std::string SettingsField::string() const {
  if (!value_) return {};
  expect(value_->is_string(), "a string");
  return value_->get<std::string>();
}

double SettingsField::real(double otherwise) const {
  if (!value_) return otherwise;
  expect(value_->is_number(), "a number");
  return value_->get<double>();
}

bool SettingsField::flag(bool otherwise) const {
  if (!value_) return otherwise;
  expect(value_->is_boolean(), "true or false");
  return value_->get<bool>();
}

void SettingsField::expect(bool holds, std::string_view kind) const {
  require(holds, "'{}' in {} must be {}; correct it, or export the model again", path_, file_,
          kind);
}

}  // namespace falconet
