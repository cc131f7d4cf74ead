#include "train/batches.hpp"

#include <zlib.h>

#include <algorithm>
#include <cmath>

#include "elements.hpp"
#include "message.hpp"
#include "ports.hpp"

namespace falconet::cli {
namespace {

Tensor checked_weights(const Samples& samples) {
  if (!samples.weights) return {};
  const std::vector<double> values = real_values(samples.weights, {});
  for (const double value : values) {
    if (std::isfinite(value) && value >= 0) continue;
    fail(samples.source, " has the sample weight ", value, ", but those must be 0 or more");
  }
  Tensor weights(DType::float32, samples.weights.shape());
  assign(weights, values, {});
  return weights;
}

}  // namespace

Tensor array_for(const Samples& samples, const InputPorts& ports, size_t index) {
  const std::string& name = ports[index].info.name;
  const auto named = std::ranges::find(samples.arrays, name, &NamedTensor::name);
  if (named != samples.arrays.end()) return named->tensor;
  if (ports.size() > 1) {
    fail("the model takes ", ports.listing(), ", but ", samples.source, " has no array '", name,
         "': give a .npz file with one for each input");
  }
  if (samples.arrays.size() > 1) {
    fail(samples.source, " has several arrays that could be the input: keep one, or call it '",
         name, "'");
  }
  return samples.arrays.empty() ? Tensor() : samples.arrays[0].tensor;
}

BatchLoader::BatchLoader(const Samples& samples, Tensor targets, const Model& model,
                         const Options& options)
    : samples_(samples),
      indices_(index_range(samples.size())),
      targets_(std::move(targets)),
      weights_(checked_weights(samples)) {
  const InputPorts ports(model, options);
  for (size_t i = 0; i < ports.size(); ++i) {
    loaders_.emplace_back(samples, array_for(samples, ports, i), ports[i].info, options, model);
  }
  if (normalisation().empty() && !(options.mean.empty() && options.deviation.empty())) {
    fail("--mean and --std are for pixels, from image files or arrays of uint8, and ",
         samples.source, " has none");
  }
}

BatchLoader BatchLoader::part(Indices indices) const {
  BatchLoader result = *this;
  result.indices_ = std::move(indices);
  return result;
}

Batch BatchLoader::load(std::span<const size_t> positions) const {
  Indices indices;
  for (const size_t position : positions) indices.push_back(indices_[position]);
  Batch batch;
  for (const InputLoader& loader : loaders_) batch.inputs.push_back(loader.load(indices));
  if (targets_) batch.targets = rows_of(targets_, indices, sample_shape(targets_.shape()));
  batch.weight = weights_ ? 0 : static_cast<double>(indices.size());
  if (weights_) {
    batch.weights = rows_of(weights_, indices, {});
    for (const float weight : batch.weights.values<float>()) batch.weight += weight;
  }
  return batch;
}

std::map<std::string, std::string> BatchLoader::normalisation() const {
  std::map<std::string, std::string> entries;
  for (const InputLoader& loader : loaders_) entries.merge(loader.normalisation());
  return entries;
}

uint32_t BatchLoader::checksum() const {
  uLong sum = 0;
  const auto add = [&](const void* data, size_t size) {
    if (size > 0) sum = crc32_z(sum, static_cast<const Bytef*>(data), size);
  };
  // Checkpoints store the sum, so an index takes 8 bytes on every system.
  for (const uint64_t index : indices_) add(&index, sizeof index);
  for (const Tensor& tensor : {targets_, weights_}) add(tensor.data(), tensor.byte_size());
  for (const NamedTensor& array : samples_.arrays)
    add(array.tensor.data(), array.tensor.byte_size());
  for (const std::string& file : samples_.files) {
    const std::string name = std::filesystem::path(file).filename().string();
    add(name.data(), name.size());
  }
  return sum;
}

}  // namespace falconet::cli
