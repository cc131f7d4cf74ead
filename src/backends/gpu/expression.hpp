#pragma once

// A Map's expression as text in the kernels' language.

#include <optional>

#include "backends/gpu/dispatch.hpp"

namespace falconet::gpu {

/// "float" or "int": what holds an element in a kernel.
std::string_view register_type(DType dtype);

/// Whether kernels can load and store it. Most do nothing else with an int64.
bool is_storable(DType dtype);

/// Why a Map's expression can't be written, or nothing if it can.
std::optional<std::string> refuse_expression(const Node& map);

/// Statements that compute it from the variables named in `inputs`, into one named `result`.
/// Its literals become parameters of the dispatch.
std::string write_expression(const Node& map, std::span<const std::string> inputs,
                             const std::string& result, Dispatch& dispatch);

}  // namespace falconet::gpu
