// Checkpoint format 2, which is a safetensors file. A parameter's key is its name, and a tensor
// that is kept for it has the key "name@role", such as "dense1.weight@velocity". Everything else is
// text in the metadata: see `write_format2`.
//
// JSON holds only UTF-8, but names and the progress record may be any bytes. They are therefore
// percent-encoded, as in a URL, though only where that is needed.

#include <algorithm>
#include <charconv>

#include "base/digest.hpp"
#include "platform/parse_real.hpp"
#include "train/arguments.hpp"
#include "train/checkpoint_formats.hpp"

namespace falconet::train {
namespace {

constexpr std::string_view format_name = "falconet-checkpoint";

// A header's size is bounded, so a progress record beyond this size is stored as a tensor of bytes.
// No variable has its key, since no role is named "progress".
constexpr size_t largest_progress_in_header = 1 << 20;
constexpr const char* progress_tensor_key = "@progress";

/// The length of the UTF-8 character that starts `letters`, or 0 if it isn't well formed.
size_t utf8_length(std::string_view letters) {
  const auto byte = [&](size_t i) { return i < letters.size() ? uint8_t(letters[i]) : 0; };
  const int lead = byte(0);
  if (lead < 0x80) return 1;
  if (lead < 0xC2 || lead > 0xF4) return 0;
  // These bounds on the second byte exclude overlong forms, surrogates and numbers past U+10FFFF.
  const int lowest = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  const int highest = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  if (byte(1) < lowest || byte(1) > highest) return 0;
  const size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  for (size_t i = 2; i < length; ++i) {
    if ((byte(i) & 0xC0) != 0x80) return 0;
  }
  return length;
}

/// Writes "%", "@" and each byte that isn't part of valid UTF-8 as "%" and two hexadecimal digits.
std::string percent_encoded(std::string_view letters) {
  std::string encoded;
  while (!letters.empty()) {
    const size_t length = letters[0] == '%' || letters[0] == '@' ? 0 : utf8_length(letters);
    if (length == 0) encoded += text("%{:02X}", static_cast<uint8_t>(letters[0]));
    encoded += letters.substr(0, length);
    letters.remove_prefix(std::max<size_t>(length, 1));
  }
  return encoded;
}

std::string percent_decoded(std::string_view encoded) {
  std::string letters;
  for (size_t i = 0; i < encoded.size(); ++i) {
    auto byte = static_cast<uint8_t>(encoded[i]);
    if (byte == '%') {
      const std::string_view digits = encoded.substr(i + 1, 2);
      const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), byte, 16).ptr;
      expect(end - digits.data() == 2, "its progress record is damaged; use an earlier one");
      i += 2;
    }
    letters += static_cast<char>(byte);
  }
  return letters;
}

const std::string& metadata_text(const Safetensors& contents, const char* key) {
  const auto found = contents.metadata.find(key);
  expect(found != contents.metadata.end(),
         "it is damaged (its metadata has no '{}'); use an earlier one", key);
  return found->second;
}

template <class Number>
Number metadata_number(const Safetensors& contents, const char* key) {
  const std::string& digits = metadata_text(contents, key);
  Number number = 0;
  const char* last = digits.data() + digits.size();
  std::from_chars_result parsed{};
  if constexpr (std::is_integral_v<Number>) {
    parsed = std::from_chars(digits.data(), last, number);
  } else {
    parsed = platform::parse_real(digits.data(), last, number);
  }
  expect(parsed.ec == std::errc() && parsed.ptr == last,
         "it is damaged (its '{}' is no number); use an earlier one", key);
  return number;
}

}  // namespace

std::vector<std::string> format2_keys(const std::vector<NamedVariable>& variables) {
  std::vector<std::string> keys;
  std::map<std::string, int> uses;
  for (const NamedVariable& it : variables) {
    std::string key = percent_encoded(it.parameter);
    if (key == safetensors_metadata_key) key.replace(0, 1, "%5F");
    if (!it.role.empty()) key += text("@{}", it.role);
    // Should two parameters share a name, the second has the key "name@2".
    if (const int use = ++uses[key]; use > 1) key += text("@{}", use);
    keys.push_back(std::move(key));
  }
  return keys;
}

std::string format2_checksum(const Safetensors& contents) {
  Digest digest;
  for (const auto& [key, value] : contents.metadata) {
    if (key != "checksum") digest.mix(key).mix(value);
  }
  for (const auto& [key, array] : contents.tensors) {
    digest.mix(key).mix(array.dtype).mix(std::as_bytes(std::span(array.shape))).mix(array.bytes);
  }
  return digest.hexadecimal();
}

std::string write_format2(const TrainingState& state, const CheckpointInfo& info) {
  const Counters& counters = state.counters;
  Safetensors contents;
  contents.metadata = {
      {"format", std::string(format_name)},
      {"version", "2"},
      {"steps", text("{}", counters.steps)},
      {"updates", text("{}", counters.updates)},
      {"accumulated_steps", text("{}", counters.accumulated)},
      // {fmt} prints the shortest digits that read back as the same double.
      {"accumulated_weight", text("{}", counters.accumulated_weight)},
      {"optimiser", std::string(info.optimiser)},
      {"seed", text("{}", info.seed)},
      {"model_file", info.model.file},
      {"model_frozen", info.model.frozen},
  };
  if (info.progress.size() <= largest_progress_in_header) {
    contents.metadata["progress"] = percent_encoded(info.progress);
  } else {
    contents.tensors[progress_tensor_key] = {"U8", {std::ssize(info.progress)}, info.progress};
  }
  const std::vector<std::string> keys = format2_keys(state.variables);
  for (size_t i = 0; i < keys.size(); ++i) {
    const NamedVariable& variable = state.variables[i];
    const std::string_view bytes(reinterpret_cast<const char*>(variable.value.buffer.data()),
                                 variable.type().byte_size());
    contents.tensors[keys[i]] = {"F32", variable.type().shape, bytes};
  }
  contents.metadata["checksum"] = format2_checksum(contents);
  return write_safetensors(contents);
}

ParsedCheckpoint read_format2(std::string_view file) {
  expect(is_safetensors(file), "it isn't a Falconet checkpoint");
  const Safetensors contents = read_safetensors(file);
  const auto format = contents.metadata.find("format");
  expect(format != contents.metadata.end() && format->second == format_name,
         "it is a safetensors file, but it isn't a Falconet checkpoint");
  // This comes before the checksum, which a later format may compute differently.
  if (const auto version = metadata_number<int64_t>(contents, "version"); version != 2) {
    unsupported(
        "it has format version {}, but this Falconet reads versions 1 and 2; install a later "
        "release",
        version);
  }
  expect(metadata_text(contents, "checksum") == format2_checksum(contents),
         "it is damaged (its checksum is wrong); use an earlier one");

  ParsedCheckpoint saved;
  saved.counters = {metadata_number<int64_t>(contents, "steps"),
                    metadata_number<int64_t>(contents, "updates"),
                    metadata_number<int64_t>(contents, "accumulated_steps"),
                    metadata_number<double>(contents, "accumulated_weight")};
  saved.model = {metadata_text(contents, "model_file"), metadata_text(contents, "model_frozen")};
  const auto progress = contents.tensors.find(progress_tensor_key);
  saved.progress = progress != contents.tensors.end()
                       ? std::string(progress->second.bytes)
                       : percent_decoded(metadata_text(contents, "progress"));
  for (const auto& [key, array] : contents.tensors) {
    if (key == progress_tensor_key) continue;
    expect(array.dtype == "F32", "it holds '{}' as {}, but a checkpoint's tensors are F32", key,
           array.dtype);
    saved.tensors.push_back({key, to_text(array.shape), array.bytes});
  }
  return saved;
}

}  // namespace falconet::train
