#include "debug/plugin_cases.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace falconet::cli {

std::optional<Quantisation> CaseBuilder::quantisation(float bound) const {
  if (dtype_ == DType::int8) return Quantisation{{bound / 124}, {-3}};
  if (dtype_ == DType::uint8) return Quantisation{{bound / 124}, {125}};
  if (dtype_ == DType::int16) return Quantisation{{bound / 32767}, {0}};
  return {};
}

Tensor CaseBuilder::random_reals(const Shape& shape, float low, float high) {
  Tensor reals(DType::float32, shape);
  std::uniform_real_distribution<float> uniform(low, high);
  std::ranges::generate(reals.values<float>(), [&] { return uniform(generator_); });
  return reals;
}

Symbol CaseBuilder::data(const Shape& shape, float low) {
  inputs_.emplace_back(shape, low);
  return input("x" + std::to_string(inputs_.size()), dtype_, shape, quantisation(2));
}

Symbol CaseBuilder::constant(const Shape& shape, float low) {
  return weights(falconet::quantise(random_reals(shape, low, 2), dtype_, quantisation(2)),
                 quantisation(2));
}

Symbol CaseBuilder::number(double value) {
  return weights(falconet::quantise(Tensor::view(&value, {}), DType::float32, {}));
}

Symbol CaseBuilder::filter(const Shape& shape) {
  // This keeps a sum about as large as the inputs.
  const auto terms = Tensor(DType::int8, shape).size() / shape[0];
  const float bound = 1.5F / std::sqrt(static_cast<float>(terms));
  const DType dtype = dtype_ == DType::int16 ? DType::int8 : dtype_;
  std::optional<Quantisation> scales = quantisation(bound);
  if (dtype == DType::int8) {
    scales = Quantisation{.zero_points = std::vector<int32_t>(shape[0])};
    for (int64_t i = 0; i < shape[0]; ++i)
      scales->scales.push_back(bound / static_cast<float>(127 - i % 8 * 8));
  }
  return weights(falconet::quantise(random_reals(shape, -bound, bound), dtype, scales), scales);
}

Symbol CaseBuilder::bias(int64_t channels) {
  // A quantised bias is in the units of the sum.
  const float bound = !is_quantised() ? 0.5F : dtype_ == DType::int16 ? 1e6F : 4e3F;
  return weights(falconet::quantise(random_reals({channels}, -bound, bound),
                                    is_quantised() ? DType::int32 : dtype_, {}));
}

Symbol CaseBuilder::converted(Symbol x, float bound) {
  return is_quantised() ? Builder::quantise(x, dtype_, *quantisation(bound)) : cast(x, dtype_);
}

std::vector<Tensor> CaseBuilder::random_inputs() {
  std::vector<Tensor> tensors;
  for (const auto& [shape, low] : inputs_)
    tensors.push_back(falconet::quantise(random_reals(shape, low, 2), dtype_, quantisation(2)));
  return tensors;
}

namespace {

/// No two extents are equal, so a plug-in that confuses two axes fails.
Symbol picture(CaseBuilder& b, float low = -2) { return b.data({2, 9, 7, 6}, low); }

constexpr float positive = 0.25F;

Symbol convolved(CaseBuilder& b, Symbol x, const Shape& filter, const ConvOptions& options = {}) {
  const Symbol weights = b.filter(filter);
  return b.conv(x, weights, b.bias(filter[0]), options, b.within(4));
}

Symbol transposed_conv(CaseBuilder& b, const Shape& filter, const ConvOptions& options) {
  const Symbol weights = b.filter(filter);
  return b.conv_transpose(picture(b), weights, b.bias(filter[0]), options, b.within(4));
}

Symbol dense(CaseBuilder& b, Symbol x, int64_t outputs) {
  const Symbol weights = b.filter({outputs, b.info(x).shape->back()});
  return b.fully_connected(x, weights, b.bias(outputs), b.within(4));
}

Symbol multiplied(CaseBuilder& b, const Shape& left, const Shape& right, MatmulOptions options) {
  const Symbol a = b.data(left);
  return b.matmul(a, b.data(right), options, b.within(12));
}

template <PoolKind kind, bool counts_padding = false>
Symbol pool_case(CaseBuilder& b) {
  return b.pool(kind, picture(b),
                {.size = {3, 2},
                 .strides = {2, 1},
                 .padding = {1, 0, 1, 1},
                 .count_padding = counts_padding});
}

template <ReduceKind kind>
Symbol reduce_case(CaseBuilder& b) {
  return b.reduce(kind, b.data({3, 4, 5, 2}), {1, 3}, true,
                  kind == ReduceKind::sum ? b.within(12) : Layer());
}

template <ResizeKind kind, bool align_corners, bool half_pixel_centres>
Symbol resize_case(CaseBuilder& b) {
  return b.resize(kind, picture(b), 14, 4, {align_corners, half_pixel_centres});
}

template <BinaryKind kind>
Symbol binary_case(CaseBuilder& b) {
  const bool needs_positive = kind == BinaryKind::div || kind == BinaryKind::pow;
  const Symbol x = picture(b, needs_positive ? positive : -2);
  return b.binary(kind, x, picture(b, needs_positive ? positive : -2), b.within(8));
}

template <ActivationKind kind, int alpha_tenths = 0>
Symbol activation_case(CaseBuilder& b) {
  std::optional<float> alpha;
  if (alpha_tenths != 0) alpha = alpha_tenths / 10.0F;
  return b.activation(kind, picture(b), alpha, b.within(2.5F));
}

template <UnaryKind kind>
Symbol unary_case(CaseBuilder& b) {
  const bool needs_positive =
      kind == UnaryKind::sqrt || kind == UnaryKind::rsqrt || kind == UnaryKind::log;
  return b.unary(kind, picture(b, needs_positive ? positive : -2), b.within(8));
}

/// The Builder has no such layer, so this spells it as the importers do.
Symbol gelu_tanh_case(CaseBuilder& b) {
  const auto times = [&](Symbol x, Symbol y) { return b.binary(BinaryKind::mul, x, y); };
  const auto affine = [&](Symbol x, double scale, double shift) {
    return b.binary(BinaryKind::add, times(x, b.number(scale)), b.number(shift));
  };
  const double slope = std::sqrt(2 / std::numbers::pi);
  const Symbol x = b.dequantise(picture(b));
  const Symbol cubic = times(x, affine(times(x, x), 0.044715 * slope, slope));
  return b.converted(times(x, affine(b.activation(ActivationKind::tanh, cubic), 0.5, 0.5)), 2);
}

Symbol rms_norm_case(CaseBuilder& b) {
  const Symbol x = b.dequantise(b.data({3, 5, 24}));
  const Symbol mean = b.reduce(ReduceKind::mean, b.binary(BinaryKind::mul, x, x), {-1}, true);
  const Symbol root = b.unary(UnaryKind::sqrt, b.binary(BinaryKind::add, mean, b.number(0.01)));
  return b.converted(b.binary(BinaryKind::div, x, root), 3);
}

/// Converts from the case's type to float32, to int8, and back. No plug-in can claim the roundings,
/// which keep one conversion from being merged with the next.
Symbol convert_case(CaseBuilder& b) {
  const auto whole = [&](Symbol x) { return b.unary(UnaryKind::round, b.dequantise(x)); };
  const Symbol real = b.cast(picture(b), DType::float32);
  const Symbol stored = b.quantise(whole(real), DType::int8, {{0.03F}, {7}});
  b.output("real", real);
  b.output("stored", stored);
  return b.converted(whole(stored), 3);
}

/// One tensor has two readers, and an output of the model is read again.
Symbol residual_case(CaseBuilder& b) {
  const Symbol x = picture(b);
  const Symbol expanded =
      b.activation(ActivationKind::relu, convolved(b, x, {12, 3, 3, 6}, {.same = true}));
  b.output("expanded", expanded);
  return b.binary(BinaryKind::add, x, convolved(b, expanded, {6, 1, 1, 12}), b.within(6));
}

/// A reshape lies between two layers.
Symbol classifier_case(CaseBuilder& b) {
  const Symbol features =
      b.activation(ActivationKind::relu6, convolved(b, picture(b), {8, 2, 2, 6}));
  const Symbol pooled = b.pool(PoolKind::max, features, {.size = {2}});
  return dense(b, b.reshape(pooled, {2, -1}), 10);
}

/// A layer that no plug-in can claim lies between two that one may.
Symbol two_partitions_case(CaseBuilder& b) {
  const Symbol padded =
      b.pad(convolved(b, picture(b), {4, 1, 1, 6}), {0, 1, 1, 0}, {0, 1, 1, 0}, PadKind::reflect);
  return convolved(b, padded, {5, 3, 3, 4});
}

using B = CaseBuilder;

// clang-format off
constexpr PluginCase all_plugin_cases[] = {
    {"conv 1x1", [](B& b) { return convolved(b, picture(b), {16, 1, 1, 6}); }},
    {"conv 3x3", [](B& b) { return convolved(b, picture(b), {8, 3, 3, 6}, {.same = true}); }},
    {"conv strided", [](B& b) {
       return convolved(b, picture(b), {5, 3, 2, 6}, {.strides = {2, 3}, .padding = {0, 1, 2, 0}}); }},
    {"conv dilated", [](B& b) { return convolved(b, picture(b), {4, 3, 2, 6}, {.dilations = {2, 3}}); }},
    {"conv grouped", [](B& b) { return convolved(b, picture(b), {9, 3, 3, 2}, {.groups = 3}); }},
    {"conv depthwise", [](B& b) {
       return convolved(b, picture(b), {6, 3, 3, 1}, {.strides = {2}, .same = true, .groups = 6}); }},
    {"conv depthwise x2", [](B& b) { return convolved(b, picture(b), {12, 3, 3, 1}, {.groups = 6}); }},
    {"conv without bias", [](B& b) { return b.conv(picture(b), b.filter({4, 2, 2, 6}), {}, {}, b.within(4)); }},
    {"conv 1-D", [](B& b) { return convolved(b, b.data({2, 17, 3}), {5, 4, 3}, {.padding = {3, 0}}); }},
    {"conv 3-D", [](B& b) { return convolved(b, b.data({1, 4, 5, 6, 3}), {4, 2, 3, 2, 3}); }},
    {"conv_transpose", [](B& b) { return transposed_conv(b, {4, 3, 3, 6}, {.strides = {2}, .same = true}); }},
    {"conv_transpose grouped", [](B& b) {
       return transposed_conv(b, {4, 2, 3, 3}, {.strides = {3, 1}, .dilations = {1, 2}, .groups = 2}); }},
    {"matmul with weights", [](B& b) { return dense(b, b.data({3, 40}), 11); }},
    {"matmul batched", [](B& b) { return multiplied(b, {2, 3, 4, 5}, {1, 3, 5, 6}, {}); }},
    {"matmul transposed", [](B& b) { return multiplied(b, {2, 5, 4}, {2, 6, 5}, {true, true}); }},
    {"max_pool", pool_case<PoolKind::max>},
    {"average_pool", pool_case<PoolKind::average>},
    {"average_pool counted", pool_case<PoolKind::average, true>},
    {"reduce_sum", reduce_case<ReduceKind::sum>},
    {"reduce_mean", reduce_case<ReduceKind::mean>},
    {"reduce_mean global pool", [](B& b) { return b.pool(PoolKind::average, picture(b)); }},
    {"reduce_min", reduce_case<ReduceKind::min>},
    {"reduce_max", reduce_case<ReduceKind::max>},
    {"softmax", [](B& b) { return b.softmax(b.data({3, 10}), -1, 1, b.within(1)); }},
    {"softmax inner axis", [](B& b) { return b.softmax(picture(b), 1, 0.7F, b.within(1)); }},
    {"layer_norm", [](B& b) { return b.instance_norm(picture(b), {}, {}, 0.01F, b.within(3)); }},
    {"rms_norm", rms_norm_case},
    {"resize_nearest", resize_case<ResizeKind::nearest, false, false>},
    {"resize_nearest centres", resize_case<ResizeKind::nearest, false, true>},
    {"resize_nearest corners", resize_case<ResizeKind::nearest, true, false>},
    {"resize_linear", resize_case<ResizeKind::linear, false, false>},
    {"resize_linear centres", resize_case<ResizeKind::linear, false, true>},
    {"resize_linear corners", resize_case<ResizeKind::linear, true, false>},
    {"transpose", [](B& b) { return b.permute(picture(b), {2, 0, 3, 1}); }},
    {"slice", [](B& b) { return b.slice(picture(b), {1, 2, 0, 1}, {2, 8, 7, 4}); }},
    {"slice strided", [](B& b) { return b.slice(picture(b), {0, 7, 1}, {2, 0, 7}, {1, -2, 3}); }},
    {"concat", [](B& b) { return b.concat({picture(b), b.constant({2, 9, 7, 1}), b.data({2, 9, 7, 4})}, -1); }},
    {"pad", [](B& b) { return b.pad(picture(b), {0, 1, 2, 0}, {0, 3, 0, 1}, PadKind::constant, 0.5); }},
    {"convert", convert_case},
    {"add", binary_case<BinaryKind::add>},
    {"add broadcast", [](B& b) {
       const Symbol x = b.data({2, 1, 7, 6});
       return b.binary(BinaryKind::add, x, b.data({9, 1, 6}), b.within(4)); }},
    {"add to itself", [](B& b) {
       const Symbol x = picture(b);
       return b.binary(BinaryKind::add, x, x, b.within(5)); }},
    {"sub", binary_case<BinaryKind::sub>},
    {"sub from a number", [](B& b) { return b.binary(BinaryKind::sub, b.constant({}), picture(b), b.within(4)); }},
    {"mul", binary_case<BinaryKind::mul>},
    {"mul by channel", [](B& b) { return b.binary(BinaryKind::mul, picture(b), b.constant({6}), b.within(4)); }},
    {"div", binary_case<BinaryKind::div>},
    {"min", binary_case<BinaryKind::min>},
    {"max", binary_case<BinaryKind::max>},
    {"pow", binary_case<BinaryKind::pow>},
    {"prelu", [](B& b) { return b.prelu(picture(b), b.constant({6}), b.within(4)); }},
    {"clamp", [](B& b) { return b.clamp(picture(b), -0.5, 1.25); }},
    {"clamp as a ReLU", [](B& b) { return b.activation(ActivationKind::relu, picture(b)); }},
    {"leaky_relu", activation_case<ActivationKind::leaky_relu, 2>},
    {"elu", activation_case<ActivationKind::elu, 7>},
    {"hard_sigmoid", activation_case<ActivationKind::hard_sigmoid, 4>},
    {"hard_swish", activation_case<ActivationKind::hard_swish>},
    {"silu", activation_case<ActivationKind::silu>},
    {"gelu", activation_case<ActivationKind::gelu>},
    {"gelu_tanh", gelu_tanh_case},
    {"softplus", activation_case<ActivationKind::softplus>},
    {"sigmoid", activation_case<ActivationKind::sigmoid>},
    {"tanh", activation_case<ActivationKind::tanh>},
    {"abs", unary_case<UnaryKind::abs>},
    {"neg", unary_case<UnaryKind::neg>},
    {"sqrt", unary_case<UnaryKind::sqrt>},
    {"rsqrt", unary_case<UnaryKind::rsqrt>},
    {"exp", unary_case<UnaryKind::exp>},
    {"log", unary_case<UnaryKind::log>},
    {"a residual block", residual_case},
    {"a classifier", classifier_case},
    {"two partitions", two_partitions_case},
};
// clang-format on

}  // namespace

std::span<const PluginCase> plugin_cases() { return all_plugin_cases; }

}  // namespace falconet::cli
