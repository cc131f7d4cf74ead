#pragma once

// Opens the model and the session that the options describe, and lists the inputs to be supplied.

#include <optional>
#include <string>
#include <vector>

#include "extent_range.hpp"
#include "falconet/falconet.hpp"
#include "options.hpp"

namespace falconet::cli {

/// An input that the user has to supply. That is any of the model's inputs, except those that
/// --state feeds from an output.
struct InputPort {
  /// If --shape names this input, `info.shape` is the shape that it gives, with -1 for a range.
  TensorInfo info;
  size_t model_index = 0;
  bool shape_was_given = false;
  /// As --shape gives them.
  std::vector<ExtentRange> extents;

  bool has_ranges() const;
};

/// The inputs of a session in order, with --shape and --state applied.
class InputPorts {
 public:
  /// Whether --shape may give a range of extents.
  enum class Ranges : uint8_t { refused, allowed };

  InputPorts(Model model, const Options& options, Ranges ranges = Ranges::refused);

  const Model& model() const { return model_; }
  size_t size() const { return ports_.size(); }
  const InputPort& operator[](size_t index) const { return ports_.at(index); }

  bool has_ranges() const;
  bool is_name(std::string_view name) const;

  /// For an unknown name, this throws an error that lists the valid ones.
  size_t index_of(std::string_view name) const;

  /// "2 inputs ('ids', 'mask')"
  std::string listing() const;

 private:
  void apply_shape(const std::string& argument, Ranges ranges);

  Model model_;
  std::vector<InputPort> ports_;
};

/// Whether the model is a .tflite file, whatever its name says.
bool is_tflite(const Model& model);

/// Opens the model. An ONNX input that has a default value becomes an ordinary input if -i or
/// --shape names it, and stays a constant otherwise.
Model open_model(const Options& options, bool allow_unsupported = false);
SessionOptions session_options(const Model& model, const Options& options);
Session open_session(const Model& model, const Options& options);

/// The port's shape with 1 for each open dimension. Throws if even the rank is open.
Shape smallest_shape(const InputPort& port);

bool has_open_dimensions(const InputPort& port);

}  // namespace falconet::cli
