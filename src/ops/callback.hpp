#pragma once

// The op that calls an application's own code, and the shapes that such code declares.

#include "falconet/custom.hpp"
#include "ir/graph.hpp"

namespace falconet::ops {

/// A custom operator's callback, together with one layer that uses it.
struct BoundCallback {
  std::shared_ptr<const Callback> callback;
  CustomLayer layer;
};

struct CallOut final : Op {
  std::string_view name() const override { return "CallOut"; }
  std::string attributes() const override { return ""; }
  std::vector<Type> result_types(const Values& /*inputs*/) const override { return results; }
  /// Nothing is known of the code, so it is called in every run, even on constants.
  bool is_pure() const override { return false; }
  SharedOp rebound(const SymIntUpdate& update) const override;

  std::shared_ptr<const BoundCallback> code;
  std::vector<Type> results;
};

/// Asks the callback for its results' types, and adds a CallOut. If the inputs' extents have
/// formulas, so do the results': for another shape, evaluating them asks the callback again.
Values call_out(Graph& graph, std::shared_ptr<const BoundCallback> code, const Values& inputs);

/// Calls an application's function, and turns its exception into an Error that begins with `role`,
/// such as "the custom operator's callback".
template <class Function>
auto call_application(const char* role, const Function& function) {
  try {
    return function();
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& exception) {
    const auto* error = dynamic_cast<const Error*>(&exception);
    fail(error != nullptr ? error->kind() : Error::Kind::invalid_argument, "{} failed: {}", role,
         exception.what());
  }
}

/// Throws unless a custom operator has given as many results as its layer has.
void check_result_count(const char* role, size_t given, const CustomLayer& layer);

}  // namespace falconet::ops
