#pragma once

// The data of `falconet quantise`. Image files and the rows of a .npz file are read only when the
// quantiser asks for them.

#include <map>

#include "falconet/quantiser.hpp"
#include "files/npz_rows.hpp"
#include "train/input_loader.hpp"

namespace falconet::cli {

/// A data set, with or without labels. Its `Samples` hold only the first row of each array in a
/// .npz file.
class ExampleFile {
 public:
  ExampleFile(const std::string& path, const Model& model);

  const DataSet& splits() const { return splits_; }

  /// These take an array of the samples, or their targets, and stand for the whole of it.
  size_t count_rows(const Tensor& array) const;
  Tensor row(const Tensor& array, size_t index);

 private:
  std::vector<NamedTensor> first_rows(const std::string& path);

  std::optional<ZipReader> archive_;
  /// By the address of the first row.
  std::map<const void*, NpzRows> arrays_;
  /// Keeps those addresses taken.
  std::vector<NamedTensor> first_rows_;
  DataSet splits_;
};

/// Some samples of one split, as a model takes them.
class Examples {
 public:
  /// Chooses at most `count` samples, alike in every run. `samples` is a split of `file`, and both
  /// must outlive this.
  Examples(ExampleFile& file, const Samples& samples, size_t count, const Model& model,
           const Options& options);

  /// Makes the samples carry their labels, if they have any that suit the model.
  void use_labels(const Model& model, const Options& options);

  /// It refers to this object.
  ExampleData data();

  /// "mean" and "std", for the result's metadata. Empty where no input takes pixels.
  std::map<std::string, std::string> normalisation() const;

 private:
  struct Input {
    /// The array that feeds it, and the one row that `loader` reads. Neither has storage if the
    /// samples are image files.
    Tensor array;
    Tensor row;
    /// Whether a row is the whole input, rather than one item of its batch.
    bool takes_whole_rows = false;
    InputLoader loader;
  };

  void add_input(const Tensor& array, TensorInfo info, const Model& model, const Options& options);
  Tensor load(Input& input, std::span<const size_t> indices);

  ExampleFile& file_;
  const Samples& samples_;
  std::vector<Input> inputs_;
  /// How many samples make a run, for a model whose batch is fixed.
  size_t batch_ = 1;
  std::vector<size_t> chosen_;
  /// One for each chosen sample, or none.
  std::vector<int64_t> labels_;
};

}  // namespace falconet::cli
