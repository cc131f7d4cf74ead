#include <algorithm>
#include <cmath>

#include "formats/onnx/nn/layers.hpp"
#include "ops/elementwise/activation.hpp"
#include "ops/elementwise/elementwise.hpp"

namespace falconet::onnx {
namespace {

using namespace ops;
using Parameters = std::array<std::optional<float>, 2>;

struct Kind {
  std::string_view name;
  /// As the operator of that name calls its attributes.
  std::array<std::string_view, 2> parameters{};
  /// For those that no such operator computes.
  Value (*function)(Value, const Parameters&) = nullptr;
};

constexpr auto kinds = std::to_array<Kind>({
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
  const Kind& kind = kinds[kind_];
  if (kind.function != nullptr) return kind.function(x, parameters);
  NodeFacts facts{.opset = newest_opset(""), .wanted = {true}, .narrow_bits = {0}};
  for (int i = 0; i < parameter_count(); ++i) {
    if (const auto& given = parameters[i]) {
      facts.attributes.push_back({.name = std::string(kind.parameters[i]), .reals = {*given}});
    }
  }
  const Values inputs{x};
  return (*find_rule("", kind.name))(Site(facts, x.graph(), inputs)).front();
}

}  // namespace falconet::onnx
