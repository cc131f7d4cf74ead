#include "metadata.hpp"

#include <set>

#include "files/numbers.hpp"
#include "files/zip.hpp"
#include "message.hpp"

namespace falconet::cli {
namespace {

constexpr size_t max_label_bytes = 64 << 20;

/// Damaged metadata gives the same error for every key, which the user should see only once.
void notice_once(const std::string& message) {
  static std::set<std::string> given;
  if (given.insert(message).second) notice(message);
}

/// Returns the result of `read`. If that throws, this prints a notice and returns an empty value.
template <class Read>
auto unless_unreadable(const Read& read) -> decltype(read()) {
  try {
    return read();
  } catch (const std::runtime_error& error) {
    notice_once(concat(error.what(), ". It is left unused"));
    return {};
  }
}

const std::string* entry_of(const Model& model, const std::string& key) {
  const auto found = model.metadata().find(key);
  return found == model.metadata().end() ? nullptr : &found->second;
}

std::string packed_labels(const Model& model, const std::string& name) {
  const BorrowedFiles files = model.borrow_files();
  const std::span<const std::byte> file = files.contents.at("");
  const ZipReader archive({reinterpret_cast<const char*>(file.data()), file.size()},
                          "the archive with the model's labels");
  const std::optional<size_t> index = archive.find(name);
  if (!index) fail("the model's label file, ", name, ", isn't packed with it");
  return archive.read(*index, max_label_bytes);
}

}  // namespace

std::vector<double> metadata_numbers(const Model& model, const std::string& key) {
  return unless_unreadable([&]() -> std::vector<double> {
    const std::string* entry = entry_of(model, key);
    if (entry == nullptr) return {};
    return parse_numbers(*entry, concat("the model's ", key));
  });
}

std::optional<Labels> metadata_labels(const Model& model) {
  return unless_unreadable([&]() -> std::optional<Labels> {
    if (const std::string* text = entry_of(model, "labels")) {
      return Labels::literal("the model's metadata", *text);
    }
    const std::string* name = entry_of(model, "labels_file");
    if (name == nullptr) return std::nullopt;
    return Labels(concat("the model's ", *name), packed_labels(model, *name));
  });
}

}  // namespace falconet::cli
