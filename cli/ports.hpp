#pragma once

#include <optional>
#include <string>
#include <vector>

#include "falconet/falconet.hpp"
#include "options.hpp"

namespace falconet::cli {

/// An input that the user has to supply: any of the model's, but those that --state ties.
struct Port {
  /// The shape is the one from --shape, if that names this input.
  TensorInfo info;
  size_t model_index = 0;
  bool shape_was_given = false;
};

/// The inputs of a session, in order, and the options that name them.
class Ports {
 public:
  Ports(Model model, const Options& options);

  const Model& model() const { return model_; }
  size_t size() const { return ports_.size(); }
  const Port& operator[](size_t index) const { return ports_.at(index); }

  bool is_name(std::string_view name) const;

  /// Throws a message that lists the names there are.
  size_t index_of(std::string_view name) const;

  /// "2 inputs ('ids', 'mask')"
  std::string listing() const;

 private:
  void apply_shape(const std::string& argument);

  Model model_;
  std::vector<Port> ports_;
};

/// An input with a default value is fed if -i or --shape names it, and is a constant otherwise.
Model open_model(const Options& options, bool allow_unsupported = false);
SessionOptions session_options(const Model& model, const Options& options);
Session open_session(const Model& model, const Options& options);

/// The port's shape with 1 for each open dimension. Throws if even the rank is open.
Shape smallest_shape(const Port& port);

bool has_open_dimensions(const Port& port);

}  // namespace falconet::cli
