#pragma once

// What a model's declarations allow of its inputs.

#include "ir/imported_model.hpp"

namespace falconet {

/// Whether every dimension is declared.
bool is_fixed(const TensorInfo& info);

/// The declared shape, with 1 for each open dimension. Requires a declared rank.
Shape default_shape(const TensorInfo& info);

Type type_of(const TensorInfo& info, const Shape& shape);

/// These throw an Error that names the input, what was found and what is needed.
void check_input_count(const std::vector<TensorInfo>& inputs, size_t given);
void check_input_shape(const TensorInfo& info, const Shape& shape, const ImportedModel& source);
void check_input(const TensorInfo& info, const Tensor& tensor, const ImportedModel& source);

struct NamedShape {
  std::string_view name;
  Shape shape;
};

/// Throws the Error of a run that failed on inputs of these shapes. Where they are many, the cause
/// comes first, and inputs of equal shape are grouped.
[[noreturn]] void fail_on_shapes(std::span<const NamedShape> inputs, std::string_view cause);

}  // namespace falconet
