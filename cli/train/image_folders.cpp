// A folder of images with a subfolder for each class. Only the files' names are kept in memory.

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "files/image.hpp"
#include "message.hpp"
#include "train/data.hpp"

namespace falconet::cli {
namespace {

namespace fs = std::filesystem;

constexpr size_t max_named_strays = 3;

/// Whether this is a hidden file, or one that a file manager or an archiver left behind.
bool is_hidden(const fs::path& path) {
  const std::string name = lower_case(path.filename().string());
  return name.starts_with('.') || name == "__macosx" || name == "thumbs.db" ||
         name == "desktop.ini";
}

/// Throws for a file that is named as an image, but isn't one.
bool is_image_file(const fs::path& path) {
  const bool should_be = has_image_extension(path.string());
  std::string start(12, '\0');
  std::error_code ignored;
  if (fs::is_regular_file(path, ignored))
    std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
  if (should_be && !is_image(start)) {
    fail(path.string(), " can't be read as a JPEG, PNG, WebP or BMP image: repair or remove it");
  }
  // A BMP's signature is two letters, with which a text may start too.
  return should_be || (is_image(start) && !start.starts_with("BM"));
}

/// Lists the images under a folder, sorted so that the order doesn't depend on the file system.
/// Other files are added to `strays`.
std::vector<std::string> images_under(const fs::path& folder, std::vector<std::string>& strays) {
  std::vector<std::string> files;
  for (fs::recursive_directory_iterator entry(folder), end; entry != end; ++entry) {
    if (is_hidden(entry->path())) {
      entry.disable_recursion_pending();
    } else if (entry->is_symlink() || !entry->is_directory()) {
      (is_image_file(entry->path()) ? files : strays).push_back(entry->path().generic_string());
    }
  }
  std::ranges::sort(files);
  return files;
}

/// Sorts names bytewise or, if each starts with a number, numerically, so that "10 jam" follows "9
/// ham".
void sort_classes(std::vector<std::string>& names) {
  const auto digits = [](const std::string& name) {
    return std::min(name.find_first_not_of("0123456789"), name.size());
  };
  const bool are_numbered = std::ranges::all_of(names, digits);
  std::ranges::sort(names, {}, [&](const std::string& name) {
    return std::pair(are_numbered ? digits(name) : 0, std::string_view(name));
  });
}

void report_strays(std::vector<std::string> strays) {
  if (strays.empty()) return;
  std::ranges::sort(strays);
  std::string list;
  for (size_t i = 0; i < std::min(strays.size(), max_named_strays); ++i) {
    list += concat(i == 0 ? "" : ", ", strays[i]);
  }
  notice(concat("passed over ", counted(strays.size(), "file"),
                " other than JPEG, PNG, WebP or BMP: ", list,
                strays.size() > max_named_strays ? "..." : ""));
}

}  // namespace

Samples list_images(const std::string& folder, Targets targets) {
  Samples samples;
  samples.source = folder;
  std::vector<std::string> strays;
  for (const auto& entry : fs::directory_iterator(folder)) {
    if (entry.is_directory() && !is_hidden(entry.path())) {
      samples.classes.push_back(entry.path().filename().string());
    }
  }
  if (targets == Targets::optional && samples.classes.empty()) {
    samples.files = images_under(folder, strays);
    if (samples.files.empty()) fail(folder, " has neither images nor IDX files");
    report_strays(std::move(strays));
    return samples;
  }
  if (samples.classes.empty()) {
    fail(folder, " has neither IDX files nor a subfolder of images for each class");
  }
  sort_classes(samples.classes);

  std::vector<int64_t> labels;
  for (int64_t label = 0; label < std::ssize(samples.classes); ++label) {
    const fs::path path = fs::path(folder) / samples.classes[label];
    if (samples.classes[label].find_first_of("\r\n") != std::string::npos) {
      fail(path.string(), " has a line break in its name, which a class's name can't have");
    }
    const std::vector<std::string> files = images_under(path, strays);
    if (files.empty())
      fail(path.string(), " has no JPEG, PNG, WebP or BMP images: add some, or remove it");
    samples.files.insert(samples.files.end(), files.begin(), files.end());
    labels.resize(samples.files.size(), label);
  }
  report_strays(std::move(strays));
  samples.targets = Tensor::view(labels.data(), {std::ssize(labels)}).clone();
  return samples;
}

void renumber(Samples& samples, const std::vector<std::string>& classes) {
  std::vector<int64_t> places;
  for (const std::string& name : samples.classes) {
    places.push_back(std::ranges::find(classes, name) - classes.begin());
    if (places.back() == std::ssize(classes)) {
      fail(samples.source, " has the class '", name, "', which the training data lacks");
    }
  }
  for (int64_t& label : samples.targets.values<int64_t>()) label = places[label];
  samples.classes = classes;
}

}  // namespace falconet::cli
