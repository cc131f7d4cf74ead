#pragma once

#include "falconet/trainer.hpp"
#include "ports.hpp"
#include "train/input_loader.hpp"
#include "train/order.hpp"

namespace falconet::cli {

/// The arguments of Trainer::step.
struct Batch {
  std::vector<Tensor> inputs;
  Tensor targets;
  Tensor weights;
  /// The batch's weight in a mean over batches: its number of samples, or the sum of their weights.
  double weight = 0;
};

/// The array that feeds the input at `index`. It has no storage if the samples are image files.
Tensor array_for(const Samples& samples, const InputPorts& ports, size_t index);

/// Loads batches for a model from a set of samples, or from a subset of them.
class BatchLoader {
 public:
  /// `targets` holds the samples' targets in the form that the loss takes, or has no storage.
  /// Throws unless the samples suit the model's inputs. `samples` must outlive the loader.
  BatchLoader(const Samples& samples, Tensor targets, const Model& model, const Options& options);

  /// A loader for the subset of samples with these indices.
  BatchLoader part(Indices indices) const;

  size_t size() const { return indices_.size(); }
  int64_t count(int64_t batch_size) const {
    return (std::ssize(indices_) + batch_size - 1) / batch_size;
  }

  /// Loads the samples at these positions in the subset, each of which is below `size()`.
  Batch load(std::span<const size_t> positions) const;

  /// "mean" and "std", for the exported model's metadata. Empty where no input takes pixels.
  std::map<std::string, std::string> normalisation() const;

  /// A CRC of the data, with which a resumed run checks that it has the same samples. For image
  /// files it covers only their names.
  uint32_t checksum() const;

 private:
  const Samples& samples_;
  Indices indices_;
  std::vector<InputLoader> loaders_;
  Tensor targets_;
  Tensor weights_;
};

}  // namespace falconet::cli
