// The list of operator families, and the names of the built-in operators that aren't supported.

#include "formats/tflite/operator_table.hpp"

#include <array>

#include "formats/tflite/operator_info.hpp"
#include "formats/tflite/schema.hpp"

namespace falconet::tflite {
namespace {

constexpr std::array families = {
    audio_operators,       complex_operators,   convolution_operators,       detection_operators,
    elementwise_operators, creation_operators,  lsh_projection_operators,    indexing_operators,
    movement_operators,    pooling_operators,   rng_bit_generator_operators, recurrent_operators,
    reduction_operators,   stablehlo_operators,
};

/// The built-in operators that aren't imported, to name them in an error.
constexpr auto other_names = std::to_array<std::pair<int, std::string_view>>({
    {29, "CONCAT_EMBEDDINGS"},
    {30, "SKIP_GRAM"},
    {51, "DELEGATE"},
    {136, "HASHTABLE"},
    {137, "HASHTABLE_FIND"},
    {138, "HASHTABLE_IMPORT"},
    {139, "HASHTABLE_SIZE"},
});

constexpr int first_stablehlo_code = 162;
/// In the order of their codes. The gaps are operators that aren't StableHLO's.
constexpr auto stablehlo_names = std::to_array<std::string_view>({
    // clang-format off
    "LOGISTIC", "ADD", "DIVIDE", "MULTIPLY", "MAXIMUM", "RESHAPE", "CLAMP", "CONCATENATE",
    "BROADCAST_IN_DIM", "CONVOLUTION", "SLICE", "CUSTOM_CALL", "REDUCE", "ABS", "AND", "COSINE",
    "EXPONENTIAL", "FLOOR", "LOG", "MINIMUM", "NEGATE", "OR", "POWER", "REMAINDER", "RSQRT",
    "SELECT", "SUBTRACT", "TANH", "SCATTER", "COMPARE", "CONVERT", "DYNAMIC_SLICE",
    "DYNAMIC_UPDATE_SLICE", "PAD", "IOTA", "DOT_GENERAL", "REDUCE_WINDOW", "SORT", "WHILE",
    "GATHER", "TRANSPOSE", "", "RNG_BIT_GENERATOR", "", "COMPOSITE", "SHIFT_LEFT", "CBRT", "CASE",
    // clang-format on
});

std::string other_name(int code) {
  for (const auto& [known, name] : other_names) {
    if (known == code) return std::string(name);
  }
  const int index = code - first_stablehlo_code;
  if (index >= 0 && index < std::ssize(stablehlo_names)) {
    return text("STABLEHLO_{}", stablehlo_names[index]);
  }
  return text("built-in operator {}", code);
}

OperatorKind kind_of(int code, const std::string& custom) {
  if (CustomOperator registered = find_custom_operator(custom)) {
    return {.name = custom, .registered = std::move(registered)};
  }
  for (const auto family : families) {
    for (const OperatorEntry& entry : family()) {
      if (entry.code == code && (code != custom_code || entry.name == custom)) {
        return {std::string(entry.name), &entry};
      }
    }
  }
  for (const ControlEntry& entry : control_operators()) {
    if (entry.code == code) return {std::string(entry.name), nullptr, &entry};
  }
  return {code == custom_code ? text("{} (custom)", custom) : other_name(code)};
}

}  // namespace

OperatorKind find_operator(const Table& operator_code) {
  // Codes outgrew the 8-bit `deprecated_builtin_code`. Old files have only that field, and new ones
  // hold at most 127 there, so the larger of the two is the code.
  const int code = std::max(operator_code.code(field::code::small_builtin),
                            operator_code.integer(field::code::builtin));
  return kind_of(code, code == custom_code ? operator_code.string(field::code::custom) : "");
}

std::vector<std::string_view> operator_names(bool custom) {
  std::vector<std::string_view> names;
  for (const auto family : families) {
    for (const OperatorEntry& entry : family()) {
      if ((entry.code == custom_code) == custom) names.push_back(entry.name);
    }
  }
  for (const ControlEntry& entry : control_operators()) {
    if (!custom) names.push_back(entry.name);
  }
  std::ranges::sort(names);
  return names;
}

}  // namespace falconet::tflite

namespace falconet::interop {

OperatorInfo tflite_operator_info(int code, const std::string& custom_name) {
  const std::string name = tflite::kind_of(code, custom_name).name;
  return {name, tflite::newest_version(name)};
}

}  // namespace falconet::interop
