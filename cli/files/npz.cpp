#include "files/npz.hpp"

#include <algorithm>
#include <set>

#include "files/npy.hpp"
#include "files/zip.hpp"
#include "message.hpp"

namespace falconet::cli {
namespace {

constexpr std::string_view suffix = ".npy";

std::vector<std::string> member_names(std::span<const NamedTensor> arrays) {
  std::set<std::string> given, taken;
  for (const NamedTensor& array : arrays) given.insert(array.name);
  std::vector<std::string> names;
  for (const NamedTensor& array : arrays) {
    std::string key = array.name;
    std::ranges::replace(key, '\0', '_');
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

std::string to_npz(std::span<const NamedTensor> arrays) {
  const std::vector<std::string> names = member_names(arrays);
  std::vector<ZipMember> members(arrays.size());
  for (size_t i = 0; i < arrays.size(); ++i) members[i] = {names[i], to_npy(arrays[i].tensor)};
  return to_zip(std::move(members));
}

}  // namespace falconet::cli
