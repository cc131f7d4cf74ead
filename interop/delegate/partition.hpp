#pragma once

#include "delegate/fragment.hpp"
#include "falconet/session.hpp"

namespace falconet::interop {

/// The kernel that runs one partition: a Session that works directly on the host's tensors.
class Partition {
 public:
  Partition(const TfLiteContext& context, Fragment fragment, SessionOptions options);

  /// Plans for the inputs' present shapes, and resizes the outputs. The host calls this again
  /// whenever a shape has changed.
  void prepare(TfLiteContext& context);

  void invoke(TfLiteContext& context);

 private:
  Session open_session(const TfLiteContext& context) const;

  Fragment fragment_;
  SessionOptions options_;
  /// Those for which the session was opened.
  std::vector<Shape> variable_shapes_;
  Session session_;
  /// Whether only a run can tell the outputs' shapes. The session then owns the outputs, which are
  /// copied to the host.
  bool has_dynamic_outputs_ = false;
  /// The arguments of the session's `run`. They are kept so that a run allocates nothing.
  std::vector<Tensor> inputs_;
  std::vector<Tensor> outputs_;
  std::vector<std::string> state_names_;
};

}  // namespace falconet::interop
