#pragma once

// The process's table of custom operators, in which the importers look for an operator.

#include "falconet/custom.hpp"
#include "ir/imported_model.hpp"

namespace falconet {

/// Makes the translation of one layer. That takes operands that aren't quantised, and gives
/// `output_count` results that aren't either.
using CustomOperator = std::function<Translation(CustomLayer layer)>;

/// Any thread may call these. An empty `definition` removes the operator, and an unknown name gives
/// an empty one.
void set_custom_operator(const std::string& name, CustomOperator definition);
CustomOperator find_custom_operator(const std::string& name);

/// Throws unless the result at that position has the type that the file declares.
void check_declared_type(size_t position, DType given, DType declared);

/// Ends the error for an operator that Falconet lacks.
inline constexpr std::string_view custom_operator_remedy =
    "define each as a custom operator, with `register_composition`, `register_callback` or the "
    "command's --operators; see docs/guides/custom-operators.md";

}  // namespace falconet
