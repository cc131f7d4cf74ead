#pragma once

// Finds an operator's entry among the tables.

#include "formats/tflite/reader.hpp"

namespace falconet::tflite {

/// An operator that Falconet lacks has only a name.
struct OperatorKind {
  std::string name;
  const OperatorEntry* ordinary = nullptr;
  const ControlEntry* control = nullptr;
};

OperatorKind find_operator(const Table& operator_code);

/// The names of the built-in, or else the custom, operators that can be imported, in order.
std::vector<std::string_view> operator_names(bool custom);

}  // namespace falconet::tflite
