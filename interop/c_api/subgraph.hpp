#pragma once

#include <deque>

#include "c_api/tensor_record.hpp"
#include "falconet/session.hpp"

namespace falconet::interop {

/// A session of one subgraph, with LiteRT's sequence of calls: resize, allocate, and then invoke on
/// tensors that stay where they are. Tensors are given by their indices in the file.
class Subgraph {
 public:
  /// `number` and `details` must be those of the subgraph that the session runs, and has yet to
  /// run.
  Subgraph(Session session, int64_t number, const TfliteDetails& details);

  Session& session() { return session_; }
  const std::vector<int>& inputs() const { return inputs_; }
  const std::vector<int>& outputs() const { return outputs_; }

  /// Null if there is no such tensor. Only inputs and outputs have data.
  TfLiteTensor* tensor(int64_t index);

  void resize_input(int64_t index, const Shape& shape);
  void allocate();
  void invoke();
  /// Resource variables, and the variable tensors of other subgraphs, stay as they are.
  void reset_variable_tensors();

 private:
  std::vector<Shape> output_shapes_for(const std::vector<Shape>& input_shapes);
  void publish_results();

  Session session_;
  std::deque<TensorRecord> tensors_;
  std::vector<int> inputs_;
  std::vector<int> outputs_;
  /// The first value of each variable tensor, by its name among the session's states.
  std::map<std::string, Tensor> initial_variables_;
  bool is_allocated_ = false;
  /// The arguments of the session's `run`. They share their elements with the records.
  std::vector<Tensor> arguments_;
  std::vector<Tensor> results_;
};

}  // namespace falconet::interop
