#include "quantise/examples.hpp"

#include <algorithm>
#include <cstring>

#include "elements.hpp"
#include "falconet/accuracy.hpp"
#include "message.hpp"
#include "ports.hpp"
#include "train/batches.hpp"
#include "train/classes.hpp"

namespace falconet::cli {
namespace {

/// One index at random from each of `count` equal parts of the range. They are in order, which a
/// compressed file needs, and cover a set that is sorted by class evenly.
std::vector<size_t> spread_indices(size_t size, size_t count) {
  std::vector<size_t> indices;
  uint64_t state = 0;
  for (size_t i = 0; i < count; ++i) {
    const size_t first = i * (size / count) + i * (size % count) / count;
    const size_t end = (i + 1) * (size / count) + (i + 1) * (size % count) / count;
    state = state * 6364136223846793005U + 1442695040888963407U;
    indices.push_back(first + (state >> 33) % (end - first));
  }
  return indices;
}

/// `row` has the size of one of the rows of `rows`.
void copy_row(const Tensor& row, size_t index, Tensor& rows) {
  std::memcpy(static_cast<char*>(rows.data()) + index * row.byte_size(), row.data(),
              row.byte_size());
}

}  // namespace

ExampleFile::ExampleFile(const std::string& path, const Model& model) {
  std::vector<std::string> inputs;
  for (const TensorInfo& input : model.inputs()) inputs.push_back(input.name);
  splits_ = read_data(path, inputs, Targets::optional,
                      [this](const std::string& file) { return first_rows(file); });
}

std::vector<NamedTensor> ExampleFile::first_rows(const std::string& path) {
  archive_.emplace(path);
  for (size_t member = 0; member < archive_->size(); ++member) {
    std::string name = archive_->name(member);
    if (name.ends_with('/')) continue;
    if (name.ends_with(".npy")) name.resize(name.size() - 4);
    NpzRows rows(*archive_, member);
    const Tensor first = rows.size() > 0 ? rows.row(0) : Tensor(DType::float32, {0});
    if (first.size() > 0) arrays_.emplace(first.data(), std::move(rows));
    first_rows_.push_back({name, first});
  }
  return first_rows_;
}

size_t ExampleFile::count_rows(const Tensor& array) const {
  const auto found = arrays_.find(array.data());
  return found != arrays_.end() ? found->second.size() : array.shape()[0];
}

Tensor ExampleFile::row(const Tensor& array, size_t index) {
  const auto found = arrays_.find(array.data());
  if (found != arrays_.end()) return found->second.row(index);
  return rows_of(array, {&index, 1}, sample_shape(array.shape()));
}

Examples::Examples(ExampleFile& file, const Samples& samples, size_t count, const Model& model,
                   const Options& options)
    : file_(file), samples_(samples) {
  const size_t size =
      samples.arrays.empty() ? samples.files.size() : file.count_rows(samples.arrays[0].tensor);
  const auto check_size = [&](const Tensor& array) {
    if (!array || file.count_rows(array) == size) return;
    fail(samples.source, " has arrays of ", size, " and of ",
         counted(file.count_rows(array), "row"), ", but each needs one for each sample");
  };
  for (const NamedTensor& array : samples.arrays) check_size(array.tensor);
  check_size(samples.targets);

  const InputPorts ports(model, options);
  for (size_t i = 0; i < ports.size(); ++i)
    add_input(array_for(samples, ports, i), ports[i].info, model, options);
  if (normalisation().empty() && !(options.mean.empty() && options.deviation.empty())) {
    fail("--mean and --std are for pixels, from image files or arrays of uint8, and ",
         samples.source, " has none");
  }
  if (size < batch_) {
    fail("the model takes batches of ", batch_, ", but ", samples.source, " has only ",
         counted(size, "sample"));
  }
  chosen_ = spread_indices(size, std::clamp(count, batch_, size));
}

void Examples::add_input(const Tensor& array, TensorInfo info, const Model& model,
                         const Options& options) {
  const Tensor row = array ? file_.row(array, 0) : Tensor();
  const auto allows = [](int64_t extent, int64_t given) { return extent < 0 || extent == given; };
  const bool are_pixels = !row || (row.dtype() == DType::uint8 && is_floating(info.dtype));
  const bool takes_whole_rows = !are_pixels && info.shape &&
                                std::ranges::equal(*info.shape, sample_shape(row.shape()), allows);
  if (takes_whole_rows) {
    info.shape = row.shape();
  } else if (info.shape && info.shape->size() > 1 && info.shape->front() > 1) {
    batch_ = info.shape->front();
  }
  inputs_.push_back({array, row, takes_whole_rows, {samples_, row, info, options, model}});
}

void Examples::use_labels(const Model& model, const Options& options) {
  if (!samples_.targets) return;
  // A file needn't declare its outputs' shapes.
  Session session(model, {.threads = options.threads});
  const int64_t width = scores_per_item(session.run(data().load(0).inputs).at(0).shape());
  if (width == 0) return;
  const size_t count = std::max<int64_t>(width, 2);
  Shape shape = samples_.targets.shape();
  const int64_t per_sample = element_count(sample_shape(shape));
  if (per_sample != 1 && per_sample != width) return;

  Samples chosen{.source = samples_.source, .classes = samples_.classes};
  shape[0] = std::ssize(chosen_);
  chosen.targets = Tensor(samples_.targets.dtype(), shape);
  chosen.files.resize(chosen_.size());  // They give it its size.
  for (size_t i = 0; i < chosen_.size(); ++i)
    copy_row(file_.row(samples_.targets, chosen_[i]), i, chosen.targets);
  const std::vector<std::string> names = class_names(options, model, count);
  try {
    labels_ = class_labels(chosen, names, count);
  } catch (const std::runtime_error& error) {
    // Calibration needs no labels, so any folder of photos will do.
    notice(concat("accuracy isn't measured: ", error.what()));
  }
}

Tensor Examples::load(Input& input, std::span<const size_t> indices) {
  if (!input.array) return input.loader.load(indices);
  Tensor batch;
  for (size_t i = 0; i < (input.takes_whole_rows ? 1 : indices.size()); ++i) {
    copy_row(file_.row(input.array, indices[i]), 0, input.row);
    const size_t only = 0;
    const Tensor item = input.loader.load({&only, 1});
    Shape shape = sample_shape(item.shape());
    if (!input.takes_whole_rows) shape.insert(shape.begin(), std::ssize(indices));
    if (i == 0) batch = Tensor(item.dtype(), shape);
    copy_row(item, i, batch);
  }
  return batch;
}

ExampleData Examples::data() {
  const auto load_run = [this](size_t run) {
    const std::span<const size_t> indices = std::span(chosen_).subspan(run * batch_, batch_);
    ExampleData::Sample sample;
    for (Input& input : inputs_) sample.inputs.push_back(load(input, indices));
    for (size_t i = 0; !labels_.empty() && i < batch_; ++i)
      sample.labels.push_back(labels_[run * batch_ + i]);
    return sample;
  };
  return {chosen_.size() / batch_, load_run};
}

std::map<std::string, std::string> Examples::normalisation() const {
  std::map<std::string, std::string> entries;
  for (const Input& input : inputs_) entries.merge(input.loader.normalisation());
  return entries;
}

}  // namespace falconet::cli
