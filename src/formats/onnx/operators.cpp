#include "formats/onnx/operators.hpp"

#include <algorithm>

namespace falconet::onnx {
namespace {

struct Family {
  std::string_view domain;
  Rules (*rules)();
};

constexpr Family families[] = {
    // clang-format off
    {"", experimental_rules},
    {"", gguf_rules},
    {"", n_gram_rules},
    {"", grid_rules},
    {"", linear_algebra_rules},
    {"", loss_rules},
    {"", packing_rules},
    {"", region_rules},
    {"", selection_rules},
    {"", signal_rules},
    {"", activation_rules},
    {"", elementwise_rules},
    {"", indexing_rules},
    {"", movement_rules},
    {"", random_rules},
    {"", reduction_rules},
    {"", sequence_rules},
    {"", shape_rules},
    // The default domain, then "com.microsoft".
    {"", attention_rules},
    {"", convolution_rules},
    {"", matrix_product_rules},
    {"", normalisation_rules},
    {"", pooling_rules},
    {"", quantised_rules},
    {"", recurrent_rules},
    {"", resize_rules},
    {"com.microsoft", microsoft_attention_rules},
    {"com.microsoft", microsoft_fused_rules},
    {"com.microsoft", microsoft_quantised_rules},
    {"com.microsoft", microsoft_decoder_rules},
    {"com.microsoft", microsoft_distance_rules},
    {"ai.onnx.ml", ml_feature_rules},
    {"ai.onnx.ml", ml_linear_rules},
    {"ai.onnx.ml", ml_svm_rules},
    {"ai.onnx.ml", ml_tree_rules},
    // clang-format on
};

/// These shape the model itself, so the importer handles them without a rule.
constexpr std::string_view structural[] = {"Constant", "Identity", "If",
                                           "Loop",     "Scan",     "SequenceMap"};

using Index = std::map<std::pair<std::string_view, std::string_view>, Rule>;

const Index& all_rules() {
  // Never destroyed, since another thread may be opening a model while the process exits.
  static const Index& index = *new Index([] {
    Index rules;
    for (const Family& family : families) {
      for (const Rule& rule : family.rules()) rules.insert({{family.domain, rule.name}, rule});
    }
    return rules;
  }());
  return index;
}

}  // namespace

const Rule* find_rule(std::string_view domain, std::string_view name) {
  const auto found = all_rules().find({domain, name});
  return found == all_rules().end() ? nullptr : &found->second;
}

bool is_supported(std::string_view domain, std::string_view name) {
  return find_rule(domain, name) != nullptr ||
         (domain.empty() && std::ranges::count(structural, name) > 0);
}

int newest_opset(std::string_view domain) {
  if (domain.empty()) return 29;
  return domain == "ai.onnx.ml" ? 5 : 1;
}

std::map<std::string, std::vector<std::string>> supported_operators() {
  std::map<std::string, std::vector<std::string>> names;
  for (const auto& [key, rule] : all_rules())
    names[std::string(key.first)].emplace_back(key.second);
  names[""].insert(names[""].end(), std::begin(structural), std::end(structural));
  std::ranges::sort(names[""]);
  return names;
}

}  // namespace falconet::onnx
