#pragma once

// Generates the kernel source for a Map's expression.

#include <optional>

#include "backends/gpu/dispatch.hpp"

namespace falconet::gpu {

/// The type of the variable in which a kernel holds an element: "float" or "int".
std::string_view register_type(DType dtype);

/// Whether kernels can load and store this type. They hold only the low 32 bits of an int64.
bool is_storable(DType dtype);

/// Why no source can be generated for the Map's expression, or nothing if it can be.
std::optional<std::string> refuse_expression(const Node& map);

/// Returns statements that compute the expression from the variables named in `inputs`, and declare
/// the variable named `result`. Literals become parameters of the dispatch, so Maps that differ
/// only in their constants share a program.
std::string write_expression(const Node& map, std::span<const std::string> inputs,
                             const std::string& result, Dispatch& dispatch);

}  // namespace falconet::gpu
