#pragma once

// What the libraries in interop/ need of a session, beyond the public API, to behave as LiteRT
// does. The shared library exports these for them alone, so they may change in any release.

#include "falconet/session.hpp"

namespace falconet::interop {

/// Lets the session's inputs take any shape, even one of another rank than the model declares. Call
/// it before another thread uses the session.
FALCONET_API void open_input_shapes(Session& session);

/// Plans for these input shapes without running anything, and returns the outputs' shapes. It
/// returns nothing where only a run can tell, as when a shape or a branch depends on data.
FALCONET_API std::optional<std::vector<Shape>> plan_outputs(Session& session,
                                                            std::span<const Shape> shapes);

}  // namespace falconet::interop
