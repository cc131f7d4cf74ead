#include "runtime/interop.hpp"

#include "runtime/session.hpp"

namespace falconet::interop {

void open_input_shapes(Session& session) {
  for (TensorInfo& input : session.impl().inputs) {
    input.shape.reset();
    input.dimension_names.clear();
  }
}

std::optional<std::vector<Shape>> plan_outputs(Session& session, std::span<const Shape> shapes) {
  std::optional<std::vector<Shape>> outputs;
  with_session_locked(session.impl(), [&] { outputs = session.impl().plan_outputs(shapes); });
  return outputs;
}

}  // namespace falconet::interop
