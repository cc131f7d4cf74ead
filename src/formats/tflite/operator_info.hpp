#pragma once

// What the importer tells the LiteRT delegate in interop/ about an operator. The shared library
// exports this for the delegate alone, so it may change in any release.

#include <string>

#include "falconet/export.h"

namespace falconet::interop {

struct OperatorInfo {
  /// As in the importer's messages, such as "CONV_2D" or "Erf (custom)".
  std::string name;
  int newest_version = 1;
};

/// `code` is a BuiltinOperator. `custom_name` is read only where that is CUSTOM.
FALCONET_API OperatorInfo tflite_operator_info(int code, const std::string& custom_name);

}  // namespace falconet::interop
