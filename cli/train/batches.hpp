#pragma once

#include "falconet/trainer.hpp"
#include "train/input_column.hpp"
#include "train/order.hpp"

namespace falconet::cli {

/// The arguments of Trainer::step.
struct Batch {
  std::vector<Tensor> inputs;
  Tensor targets;
  Tensor weights;
  /// How much it counts in a mean: the number of samples, or the sum of their weights.
  double weight = 0;
};

/// Some samples, and the way to feed them to a model.
class Batches {
 public:
  /// `targets` is those of `samples`, as the loss takes them. Throws unless the samples suit the
  /// model's inputs. They have to outlive this.
  Batches(const Samples& samples, Tensor targets, const Model& model, const Options& options);

  /// The same, with only these samples.
  Batches part(Indices indices) const;

  size_t size() const { return indices_.size(); }
  int64_t count(int64_t batch_size) const {
    return (std::ssize(indices_) + batch_size - 1) / batch_size;
  }

  /// Each position is below `size()`.
  Batch load(std::span<const size_t> positions) const;

  /// "mean" and "std", for the exported model's metadata. Empty where no input takes pixels.
  std::map<std::string, std::string> normalisation() const;

  /// Differs, almost surely, for other samples. Of files, it takes in only the names.
  uint32_t checksum() const;

 private:
  const Samples& samples_;
  Indices indices_;
  std::vector<InputColumn> columns_;
  Tensor targets_;
  Tensor weights_;
};

}  // namespace falconet::cli
