#pragma once

// The JSON files that come with exported models, such as Hugging Face's config.json.

#include <cstdint>
#include <filesystem>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

namespace falconet {

/// Real files have a few kilobytes. This bounds the memory that a parsed one can take.
constexpr size_t max_settings_bytes = 4 << 20;

/// Returns nothing if there is no such file.
std::optional<std::string> read_settings_file(const std::filesystem::path& path);

/// A value in a settings file, which may be absent. JSON's null counts as absent. Reading a value
/// of the wrong kind throws an Error that names the file and the key.
class SettingsField {
 public:
  /// The object that a file holds, which is empty if there are no `contents`. `file` must last.
  static SettingsField parse(std::string_view file, const std::optional<std::string>& contents);

  explicit operator bool() const { return value_ != nullptr; }

  SettingsField operator[](const std::string& key) const;

  /// This value, or the other if this is absent.
  SettingsField operator|(const SettingsField& other) const { return *this ? *this : other; }

  /// The items of a list, or the values of an object. A single value is a list of one.
  std::vector<SettingsField> items() const;
  /// An object's keys, in the order of `items`.
  std::vector<std::string> keys() const;

  bool is_object() const;
  bool is_negative() const;

  /// An absent value gives 0, an empty string, or `otherwise`.
  std::int32_t number() const;
  std::string string() const;
  double real(double otherwise = 0) const;
  bool flag(bool otherwise) const;

  void expect(bool holds, std::string_view kind) const;

 private:
  SettingsField() = default;
  SettingsField child(const nlohmann::json* value, std::string path) const;

  std::string_view file_;
  /// It shares ownership of the whole tree.
  std::shared_ptr<const nlohmann::json> value_;
  std::string path_;
};

}  // namespace falconet
