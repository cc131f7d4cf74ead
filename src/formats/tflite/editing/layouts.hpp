#pragma once

// The layouts of the tables in schema.fbs that are copied whole.

#include "formats/flat_object.hpp"

namespace falconet::tflite {

/// These leave out the references that an EditableOperator or EditableTensor has members for, apart
/// from the options and the sparsity.
const FlatLayout& operator_layout();
const FlatLayout& tensor_layout();

}  // namespace falconet::tflite
