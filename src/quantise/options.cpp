#include "quantise/options.hpp"

#include <array>

#include "base/error.hpp"
#include "base/wildcards.hpp"
#include "runtime/names.hpp"

namespace falconet::quantiser {
namespace {

/// In the order of RangeMethod.
constexpr std::array<std::string_view, 3> method_names{"minmax", "percentile", "mse"};

template <class... Args>
void check_option(bool holds, fmt::string_view pattern, const Args&... arguments) {
  if (!holds) fail(Error::Kind::invalid_argument, pattern, arguments...);
}

int weight_bits_of(const std::string& weights) {
  if (weights.empty()) return 0;
  check_option(weights == "int4" || weights == "int8" || weights == "fp16",
               "weights may be int8, int4 or fp16, but not '{}'", weights);
  return weights == "int4" ? 4 : weights == "int8" ? 8 : 16;
}

/// TFLite's converter joins the names of the layers that it fuses with ';', and reports give only
/// the first of them.
bool is_named_by(std::string_view name, std::string_view pattern) {
  if (pattern.ends_with(";...")) pattern.remove_suffix(4);
  return matches_wildcards(name, pattern) || name.substr(0, name.find(';')) == pattern;
}

}  // namespace

Target target_of(const QuantiserOptions& options, const ExampleData& data) {
  const Target target{weight_bits_of(options.weights), options.block_size, options.io};
  const int block = options.block_size;
  check_option(block == 0 || target.weight_bits == 4 || target.weight_bits == 8,
               "a block size is only for quantising weights alone, to int8 or int4");
  check_option(block == 0 || (block >= 16 && block <= 256 && (block & (block - 1)) == 0),
               "the block size is {}, but must be 16, 32, 64, 128 or 256", block);
  check_option(!options.io || target.quantises_activations(),
               "the types of inputs and outputs can't change when only weights are quantised");
  check_option(!options.io || target.has_8_bit_ports() || options.io == DType::float32,
               "inputs and outputs may be int8, uint8 or float32, but not {}",
               options.io.value_or(DType::float32));
  check_option(options.percentile > 50 && options.percentile <= 100,
               "the percentile is {}, but must be above 50 and at most 100", options.percentile);
  check_option(options.max_error.value_or(0) >= 0 && options.max_drop.value_or(0) >= 0,
               "the largest error and drop in accuracy must be 0 or more");
  for (const ExampleData* given : {&data, &options.validation}) {
    check_option(given->size == 0 || given->load != nullptr,
                 "the data has a size, but no function that loads it");
  }
  check_option(data.size > 0 || !target.quantises_activations(),
               "the calibration data is empty: give examples of the model's inputs, or quantise "
               "only its weights");
  check_option(data.size + options.validation.size > 0 || !(options.max_error || options.max_drop),
               "a largest error or drop in accuracy needs data to be measured on");
  check_option(options.session.state.empty(),
               "the quantiser takes no tied inputs: give each sample its own state");
  return target;
}

std::vector<RangeMethod> range_methods_of(const QuantiserOptions& options) {
  std::vector<RangeMethod> methods;
  for (size_t i = 0; i < method_names.size(); ++i) {
    if (options.ranges == "auto" || options.ranges == method_names[i])
      methods.push_back(static_cast<RangeMethod>(i));
  }
  check_option(!methods.empty(), "ranges may be auto, minmax, percentile or mse, but not '{}'",
               options.ranges);
  return methods;
}

std::string_view name_of_method(RangeMethod method) {
  return method_names.at(static_cast<size_t>(method));
}

Flags layers_matching(const Network& network, const std::vector<std::string>& patterns) {
  Flags matched(network.layers.size());
  for (const std::string& pattern : patterns) {
    const auto is_result = [&](int tensor) {
      return is_named_by(network.tensors[tensor], pattern);
    };
    bool is_found = false;
    std::vector<std::string_view> names;
    for (size_t i = 0; i < matched.size(); ++i) {
      const Layer& layer = network.layers[i];
      names.push_back(layer.name);
      if (is_named_by(layer.name, pattern) || layer.kind == pattern ||
          std::ranges::any_of(layer.outputs, is_result)) {
        matched[i] = is_found = true;
      }
    }
    if (is_found) continue;
    fail(Error::Kind::invalid_argument,
         "'{}' is to stay in float, but the model has no such layer; the nearest names are: {}",
         pattern, nearest_to(pattern, names));
  }
  return matched;
}

}  // namespace falconet::quantiser
