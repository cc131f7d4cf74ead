#include "files/npz.hpp"

#include <algorithm>
#include <set>

#include <charconv>
#include "files/npy.hpp"
#include "files/zip.hpp"
#include "message.hpp"
#include "visible_text.hpp"

namespace falconet::cli {
namespace {

constexpr std::string_view suffix = ".npy";

/// PyTorch's exporter names tensors like "/encoder/Add_output_0", and programs look them up by that
/// key. No file of importance has such a path, so the name may keep its leading slash.
bool is_pytorch_intermediate(std::string_view name) {
  const size_t last_letter = name.find_last_not_of("0123456789");
  return name.starts_with('/') && name.substr(0, last_letter + 1).ends_with("_output_");
}

/// Whether a tool that unpacks the archive, on any system, could be led out of its folder by this
/// name or could print control characters. A name such as "x:0" isn't taken for a drive.
bool is_unsafe(const std::string& name) {
  std::string path = name;
  if (is_pytorch_intermediate(name)) path.erase(0, 1);
  std::ranges::replace(path, '\\', '/');
  if (path.size() > 2 && path[1] == ':') path.erase(0, 2);
  return path.starts_with('/') || path.starts_with("../") ||
         path.find("/../") != std::string::npos || visible(name) != name;
}

/// Percent-encodes a name, as in a URL. Unless `every_byte` is set, it encodes only the bytes that
/// have a meaning in a path or aren't printable ASCII.
std::string percent_encoded(std::string_view name, bool every_byte) {
  constexpr std::string_view digits = "0123456789ABCDEF", special = "%/\\:";
  std::string encoded;
  for (const char letter : name) {
    const auto byte = static_cast<unsigned char>(letter);
    if (every_byte || byte < ' ' || byte > '~' || special.find(letter) != std::string_view::npos) {
      encoded += {'%', digits[byte / 16], digits[byte % 16]};
    } else {
      encoded += letter;
    }
  }
  return encoded;
}

std::vector<std::string> member_names(std::span<const NamedTensor> arrays) {
  std::set<std::string> given, taken;
  for (const NamedTensor& array : arrays) given.insert(array.name);
  std::vector<std::string> names;
  for (const NamedTensor& array : arrays) {
    std::string key = array.name;
    if (is_unsafe(key)) {
      key = percent_encoded(array.name, false);
      // Another array may already have that encoded name. Encoding every byte avoids the clash, and
      // decodes to the same name.
      if (given.contains(key)) key = percent_encoded(array.name, true);
    }
    // NumPy finds the array "a" under "a.npy" as well.
    const auto clashes = [&] {
      return key.empty() || taken.contains(key) || taken.contains(concat(key, suffix)) ||
             (key != array.name && given.contains(key));
    };
    while (clashes()) key += concat("_", names.size());
    names.push_back(concat(key, suffix));
    taken.insert({key, names.back()});
  }
  return names;
}

}  // namespace

bool is_npz(std::string_view bytes) {
  return bytes.starts_with("PK\3\4") || bytes.starts_with("PK\5\6");
}

std::vector<NamedTensor> parse_npz(std::string_view bytes, const std::string& source) {
  const ZipReader archive(bytes, source);
  std::vector<NamedTensor> arrays;
  for (size_t i = 0; i < archive.size(); ++i) {
    std::string name = archive.name(i);
    if (name.ends_with('/')) continue;  // A folder.
    if (name.ends_with(suffix)) name.resize(name.size() - suffix.size());
    arrays.push_back({name, parse_npy(archive.read(i), concat("'", name, "' in ", source))});
  }
  return arrays;
}

std::string percent_decoded(std::string_view key) {
  std::string name;
  for (size_t at = 0; at < key.size(); ++at) {
    unsigned char byte = 0;
    const char* digits = key.data() + at + 1;
    const bool is_escape = key[at] == '%' && at + 2 < key.size() &&
                           std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2;
    name += is_escape ? static_cast<char>(byte) : key[at];
    if (is_escape) at += 2;
  }
  return name;
}

std::string to_npz(std::span<const NamedTensor> arrays) {
  const std::vector<std::string> names = member_names(arrays);
  std::vector<ZipMember> members(arrays.size());
  for (size_t i = 0; i < arrays.size(); ++i) members[i] = {names[i], to_npy(arrays[i].tensor)};
  return to_zip(std::move(members));
}

}  // namespace falconet::cli
