#include "text_input.hpp"

#include <algorithm>
#include <cmath>
#include <iomanip>

#include "elements.hpp"
#include "files/numbers.hpp"
#include "message.hpp"

namespace falconet::cli {
namespace {

/// From 2^53 upwards, a double can't represent every integer.
constexpr double first_inexact_integer = 0x1p53;

/// The input's shape for `count` numbers, which may decide one open dimension. If there are
/// several, an open batch is taken to be 1.
Shape shape_for(size_t count, const std::string& path, const TensorInfo& input) {
  Shape shape = input.shape.value_or(Shape{});
  if (std::ranges::count(shape, -1) > 1 && shape[0] < 0) shape[0] = 1;
  if (!input.shape || std::ranges::count(shape, -1) > 1) {
    fail(path, " is a flat list, but input '", input.name, "' is ", describe(input),
         ": give its shape with --shape");
  }
  double fixed = 1;  // A declared shape's product may overflow an integer.
  for (const int64_t extent : shape) fixed *= static_cast<double>(std::abs(extent));
  const auto given = static_cast<double>(count);
  const auto open = std::ranges::find(shape, -1);
  const bool is_open = open != shape.end();
  if (is_open ? count == 0 || std::fmod(given, fixed) != 0 : given != fixed) {
    fail(path, " has ", counted(count, "number"), ", but input '", input.name, "' is ",
         describe(input), " and needs ", is_open ? "a multiple of " : "", std::setprecision(15),
         fixed, given > fixed ? ". Every comma parts two numbers, so decimals need a point" : "");
  }
  if (is_open) *open = static_cast<int64_t>(given / fixed);
  return shape;
}

/// Throws if storing the numbers in an integer tensor has changed any of them.
void check_integers(const Tensor& tensor, std::span<const double> numbers, const std::string& path,
                    const TensorInfo& input) {
  const std::vector<double> held = real_values(tensor, std::nullopt);
  for (size_t i = 0; i < numbers.size(); ++i) {
    if (held[i] == numbers[i] && std::abs(numbers[i]) < first_inexact_integer) continue;
    const char* remedy = input.quantisation      ? "If these are real values, add --quantise"
                         : held[i] == numbers[i] ? "Give integers of 2^53 or more in a .npy file"
                                                 : "It needs whole numbers in that type's range";
    fail("number ", i + 1, " of ", path, " is ", std::setprecision(15), numbers[i], ", but input '",
         input.name, "' is ", describe(input), ". ", remedy);
  }
}

}  // namespace

Tensor text_input(std::string_view text, const std::string& path, const TensorInfo& input,
                  const Options& options) {
  const std::vector<double> numbers = parse_numbers(text, path);
  Tensor tensor(input.dtype, shape_for(numbers.size(), path, input));
  const bool is_real = options.quantise && input.quantisation;
  assign(tensor, numbers, is_real ? input.quantisation : std::nullopt);
  if (!is_real && !is_floating(input.dtype)) check_integers(tensor, numbers, path, input);
  return tensor;
}

}  // namespace falconet::cli
