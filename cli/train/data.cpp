// Reads training data, and finds its splits, inputs and targets by their conventional names.

#include "train/data.hpp"

#include <algorithm>
#include <filesystem>
#include <map>
#include <span>

#include "files/file.hpp"
#include "files/idx.hpp"
#include "message.hpp"

namespace falconet::cli {
namespace {

namespace fs = std::filesystem;

using Words = std::span<const std::string_view>;

/// The words with which data sets name their splits. Validation uses the first of
/// `validation_words` that the data has.
constexpr std::string_view training_words[] = {"training", "train"};
constexpr std::string_view validation_words[] = {"validation", "valid", "val",
                                                 "testing",    "test",  "t10k"};

constexpr std::string_view input_words[] = {"x",    "images",   "inputs", "input",
                                            "data", "features", "arr_0"};
constexpr std::string_view target_words[] = {"y", "labels", "label", "targets", "target", "arr_1"};
constexpr std::string_view weight_words[] = {"w", "weights", "sample_weight", "sample_weights"};

bool is_among(std::string_view word, Words words) {
  return std::ranges::find(words, word) != words.end();
}

/// Reads the training and validation splits with `read`. The keys of `parts` are the splits' words,
/// or "" for data that isn't split.
template <class Part, class Read>
DataSet data_set_from_splits(const std::map<std::string, Part>& parts, const std::string& path,
                             Read read) {
  const auto first_of = [&](Words words) -> const Part* {
    for (const std::string_view word : words) {
      if (const auto found = parts.find(std::string(word)); found != parts.end())
        return &found->second;
    }
    return nullptr;
  };
  const Part* training = parts.size() == 1 ? &parts.begin()->second : first_of(training_words);
  if (training == nullptr && parts.contains("")) training = &parts.at("");
  if (training == nullptr) fail(path, " has no part for training");
  DataSet data{read(*training), {}};
  const Part* validation = first_of(validation_words);
  if (validation != nullptr && validation != training) data.validation = read(*validation);
  return data;
}

/// Removes the word for a split from a name such as "x_train" or "t10k-images", and returns that
/// word, or "" if there is none.
std::string remove_split_word(std::string& name) {
  for (size_t start = 0, end = 0; start < name.size(); start = end + 1) {
    end = std::min(name.find_first_of("-_.", start), name.size());
    std::string word = lower_case(name.substr(start, end - start));
    if (!is_among(word, training_words) && !is_among(word, validation_words)) continue;
    name.erase(start == 0 ? 0 : start - 1, word.size() + 1);
    return word;
  }
  return {};
}

Samples checked(Samples samples) {
  const auto count = [](const Tensor& array) {
    return array.shape().empty() ? 0 : array.shape()[0];
  };
  const int64_t size = count(samples.targets ? samples.targets : samples.arrays[0].tensor);
  if (size == 0) fail(samples.source, " has no samples");
  for (const NamedTensor& array : samples.arrays) {
    if (count(array.tensor) == size) continue;
    fail(samples.source, " has ", samples.targets ? "targets" : "one input", " for ",
         counted(size, "sample"), ", but the inputs are ", describe(array.tensor));
  }
  if (samples.weights && samples.weights.shape() != Shape{size}) {
    fail(samples.source, " has ", counted(size, "sample"), ", but their weights are ",
         describe(samples.weights));
  }
  return samples;
}

DataSet read_npz(const std::string& path, const std::vector<std::string>& input_names,
                 Targets targets, std::vector<NamedTensor> arrays) {
  const auto is_input = [&](const std::string& name) {
    return std::ranges::count(input_names, name) > 0;
  };
  for (NamedTensor& array : arrays) {
    const std::string decoded = percent_decoded(array.name);
    if (!is_input(array.name) && is_input(decoded)) array.name = decoded;
  }
  std::map<std::string, Samples> parts;
  std::string names;
  for (const NamedTensor& array : arrays) {
    names += concat(names.empty() ? "'" : ", '", array.name, "'");
    std::string name = array.name;
    const std::string part = is_input(name) ? "" : remove_split_word(name);
    const std::string role = lower_case(name);
    const auto fill = [&](Tensor& slot) {
      if (slot) fail("'", array.name, "' in ", path, " is a second array for one purpose");
      slot = array.tensor;
    };
    if (is_input(name) || is_among(role, input_words)) {
      parts[part].arrays.push_back({is_input(name) ? name : "", array.tensor});
    } else if (is_among(role, target_words)) {
      fill(parts[part].targets);
    } else if (is_among(role, weight_words)) {
      fill(parts[part].weights);
    } else {
      notice(concat("passed over '", array.name, "' in ", path));
    }
  }
  const auto complete = [&](Samples samples) {
    if (samples.arrays.empty() && targets == Targets::optional) {
      fail(path, " needs inputs, as 'x' or under the names of the model's, but has ",
           names.empty() ? "no arrays" : names);
    }
    if (samples.arrays.empty() || (!samples.targets && targets == Targets::required)) {
      fail(path, " needs inputs and targets, as 'x' and 'y' or as 'x_train', 'y_train', 'x_test' ",
           "and 'y_test', but has ", names.empty() ? "no arrays" : names);
    }
    samples.source = path;
    return checked(std::move(samples));
  };
  if (parts.empty()) parts[""] = {};
  return data_set_from_splits(parts, path, complete);
}

/// Reads an IDX file of images and the file of labels beside it, whose name has "labels" in place
/// of "images".
Samples read_idx_pair(const fs::path& images, Targets targets) {
  Samples samples;
  samples.source = images.string();
  samples.arrays = {{"", read_idx(images.string())}};
  const auto key_of = [](const fs::path& path, std::string_view word) {
    const std::string name = lower_case(path.filename().string());
    const size_t at = name.find(word);
    return at == std::string::npos ? std::nullopt : std::optional(name.substr(0, at));
  };
  std::vector<fs::path> found;
  for (const auto& entry : fs::directory_iterator(fs::absolute(images).parent_path())) {
    const auto key = key_of(entry.path(), "labels");
    const bool is_idx = key_of(entry.path(), "idx") || key_of(entry.path(), "ubyte");
    if (key && is_idx && key == key_of(images, "images") && entry.is_regular_file()) {
      found.push_back(entry.path());
    }
  }
  if (found.empty() && targets == Targets::required) {
    fail(samples.source, " has no labels beside it: name the pair as train-images-idx3-ubyte and ",
         "train-labels-idx1-ubyte are named");
  }
  if (!found.empty()) samples.targets = read_idx(std::ranges::min(found).string());
  return checked(std::move(samples));
}

/// The IDX files of images among a folder's sorted entries, by split. A file wins over its gzipped
/// copy.
std::map<std::string, fs::path> idx_files(const std::vector<fs::path>& entries) {
  std::map<std::string, fs::path> parts;
  std::map<std::string, std::string> prefixes;
  for (const fs::path& path : entries) {
    const std::string name = lower_case(path.filename().string());
    const auto has = [&](const char* word) { return name.find(word) != std::string::npos; };
    if (!has("images") || !(has("idx") || has("ubyte")) || !fs::is_regular_file(path)) continue;
    std::string prefix = name.substr(0, name.find("images"));
    const std::string part = remove_split_word(prefix);
    if (prefixes.emplace(part, prefix).first->second != prefix) {
      fail(path.parent_path().string(),
           " holds several data sets: give the file of images, such as ", path.string());
    }
    parts.emplace(part, path);
  }
  return parts;
}

DataSet read_folder(const std::string& path, Targets targets) {
  std::vector<fs::path> entries;
  for (const auto& entry : fs::directory_iterator(path)) {
    if (!entry.path().filename().string().starts_with('.')) entries.push_back(entry.path());
  }
  std::ranges::sort(entries);
  const auto read_pair = [&](const fs::path& images) { return read_idx_pair(images, targets); };
  if (const auto parts = idx_files(entries); !parts.empty())
    return data_set_from_splits(parts, path, read_pair);

  // A folder "train" may be a split, or a class, as in pictures of vehicles. It is taken for a
  // class if it has siblings and none of them is a split.
  std::map<std::string, fs::path> parts;
  std::vector<fs::path> others;
  for (const fs::path& entry : entries) {
    std::string name = entry.filename().string();
    if (!fs::is_directory(entry) || name == "__MACOSX") continue;
    const std::string part = remove_split_word(name);
    if (name.empty()) {
      parts.emplace(part, entry);
    } else {
      others.push_back(entry);
    }
  }
  const auto list = [&](const fs::path& folder) { return list_images(folder.string(), targets); };
  if (parts.empty() || (parts.size() == 1 && !others.empty())) return {list(path), {}};
  for (const fs::path& other : others) notice(concat("passed over the folder ", other.string()));
  return data_set_from_splits(parts, path, list);
}

}  // namespace

std::string lower_case(std::string text) {
  for (char& letter : text) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return text;
}

DataSet read_data(const std::string& path, const std::vector<std::string>& input_names,
                  Targets targets, const NpzReader& read_arrays) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (error) fail("can't read ", path, ": ", error.message());
  if (fs::is_directory(status)) return read_folder(path, targets);
  const std::string name = lower_case(fs::path(path).filename().string());
  if (name.ends_with(".npz")) {
    return read_npz(path, input_names, targets,
                    read_arrays ? read_arrays(path) : parse_npz(read_file(path), path));
  }
  if (name.find("images") == std::string::npos) {
    fail(path, " isn't a .npz file, an IDX file of images or a folder, which is what data may be");
  }
  return {read_idx_pair(path, targets), {}};
}

}  // namespace falconet::cli
