// The activations that LSTM, GRU, RNN, FusedConv and FusedGemm name in their attributes. Most are
// computed by the operator of the same name, through a made-up layer.

#include <algorithm>
#include <cmath>

#include "formats/onnx/shared_translations.hpp"
#include "ops/elementwise/activation.hpp"
#include "ops/elementwise/elementwise.hpp"

namespace falconet::onnx {
namespace {

using namespace ops;
using Parameters = std::array<std::optional<float>, 2>;

struct ActivationKind {
  std::string_view name;
  /// The names of its parameters, which are the attributes of the operator of the same name.
  std::array<std::string_view, 2> parameters{};
  /// Set for the activations that aren't delegated to an operator.
  Value (*function)(Value, const Parameters&) = nullptr;
};

constexpr auto kinds = std::to_array<ActivationKind>({
    {"Affine",
     {"alpha", "beta"},
     [](Value x, const Parameters& p) { return x * p[0].value_or(1) + p[1].value_or(0); }},
    {"Clip",
     {"min", "max"},
     [](Value x, const Parameters& p) {
       return clamp(x, p[0].value_or(-HUGE_VALF), p[1].value_or(HUGE_VALF));
     }},
    {"Elu", {"alpha"}},
    {"HardSigmoid", {"alpha", "beta"}},
    {"HardSwish"},
    {"LeakyRelu", {"alpha"}},
    {"Relu"},
    {"ScaledTanh",
     {"alpha", "beta"},
     [](Value x, const Parameters& p) {
       return ops::tanh(x * p[1].value_or(1)) * p[0].value_or(1);
     }},
    {"Selu", {"alpha", "gamma"}},
    {"Sigmoid"},
    {"Softplus"},
    {"Softsign"},
    {"Tanh"},
    {"ThresholdedRelu", {"alpha"}},
});

size_t find_kind(std::string_view name) {
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  for (size_t i = 0; i < kinds.size(); ++i) {
    if (std::ranges::equal(kinds[i].name, name, {}, lower, lower)) return i;
  }
  unsupported("the activation '{}' isn't supported", name);
}

}  // namespace

NamedActivation::NamedActivation(std::string_view name) : kind_(find_kind(name)) {}

std::string_view NamedActivation::name() const { return kinds[kind_].name; }

int NamedActivation::parameter_count() const {
  return 2 - static_cast<int>(std::ranges::count(kinds[kind_].parameters, std::string_view()));
}

Value NamedActivation::operator()(Value x) const {
  const ActivationKind& kind = kinds[kind_];
  if (kind.function != nullptr) return kind.function(x, parameters);
  LayerDeclaration declaration{.opset = newest_opset(""), .wanted = {true}, .sub_byte_bits = {0}};
  for (int i = 0; i < parameter_count(); ++i) {
    if (const auto& given = parameters[i]) {
      declaration.attributes.push_back(
          {.name = std::string(kind.parameters[i]), .reals = {*given}});
    }
  }
  const Values inputs{x};
  return (*find_operator("", kind.name))(LayerContext(declaration, x.graph(), inputs)).front();
}

}  // namespace falconet::onnx
