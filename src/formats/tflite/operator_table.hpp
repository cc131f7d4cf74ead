#pragma once

// Looks an operator up in the tables of all the families.

#include "formats/custom_operators.hpp"
#include "formats/tflite/reader.hpp"

namespace falconet::tflite {

/// At most one of the three definitions is set. An unsupported operator has only a name.
struct OperatorKind {
  std::string name;
  const OperatorEntry* ordinary = nullptr;
  const ControlEntry* control = nullptr;
  /// A custom operator that the application has registered.
  CustomOperator registered;
};

OperatorKind find_operator(const Table& operator_code);

/// The sorted names of the supported built-in operators or, with `custom`, of the custom ones.
std::vector<std::string_view> operator_names(bool custom);

}  // namespace falconet::tflite
