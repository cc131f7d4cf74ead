// Joins the tables of all the families into one, indexed by domain and operator name.

#include "formats/onnx/operators.hpp"

#include <algorithm>

namespace falconet::onnx {
namespace {

struct Family {
  std::string_view domain;
  OperatorTable (*operators)();
};

constexpr Family families[] = {
    // clang-format off
    {"", activation_operators},
    {"", attention_operators},
    {"", convolution_operators},
    {"", elementwise_operators},
    {"", experimental_operators},
    {"", gguf_operators},
    {"", grid_sample_operators},
    {"", indexing_operators},
    {"", linear_algebra_operators},
    {"", loss_operators},
    {"", matmul_operators},
    {"", movement_operators},
    {"", normalisation_operators},
    {"", packing_operators},
    {"", pooling_operators},
    {"", quantised_operators},
    {"", random_operators},
    {"", recurrent_operators},
    {"", reduction_operators},
    {"", resize_operators},
    {"", roi_operators},
    {"", selection_operators},
    {"", sequence_operators},
    {"", shape_operators},
    {"", signal_operators},
    {"", tf_idf_operators},
    {"com.microsoft", microsoft_attention_operators},
    {"com.microsoft", microsoft_decoder_operators},
    {"com.microsoft", microsoft_distance_operators},
    {"com.microsoft", microsoft_fused_operators},
    {"com.microsoft", microsoft_quantised_operators},
    {"ai.onnx.ml", ml_feature_operators},
    {"ai.onnx.ml", ml_linear_operators},
    {"ai.onnx.ml", ml_svm_operators},
    {"ai.onnx.ml", ml_tree_operators},
    // clang-format on
};

/// These operators build the model's structure, so RegionBuilder handles them and no table does.
constexpr std::string_view structural[] = {"Constant", "Identity", "If",
                                           "Loop",     "Scan",     "SequenceMap"};

using Index = std::map<std::pair<std::string_view, std::string_view>, OperatorEntry>;

const Index& all_operators() {
  // Never destroyed, since another thread may be opening a model while the process exits.
  static const Index& index = *new Index([] {
    Index entries;
    for (const Family& family : families) {
      for (const OperatorEntry& entry : family.operators()) {
        entries.insert({{family.domain, entry.name}, entry});
      }
    }
    return entries;
  }());
  return index;
}

}  // namespace

Values translate(const OperatorEntry& entry, const LayerContext& layer) {
  Values results = entry(layer);
  results.resize(layer.output_count());
  for (size_t i = 0; i < results.size(); ++i) {
    require(results[i] || !layer.wants_output(i), "it can't give an output at position {}", i);
  }
  return results;
}

const OperatorEntry* find_operator(std::string_view domain, std::string_view name) {
  const auto found = all_operators().find({domain, name});
  return found == all_operators().end() ? nullptr : &found->second;
}

bool is_supported(std::string_view domain, std::string_view name) {
  return find_operator(domain, name) != nullptr ||
         (domain.empty() && std::ranges::count(structural, name) > 0);
}

int newest_opset(std::string_view domain) {
  if (domain.empty()) return 29;
  return domain == "ai.onnx.ml" ? 5 : 1;
}

std::map<std::string, std::vector<std::string>> supported_operators() {
  std::map<std::string, std::vector<std::string>> names;
  for (const auto& [key, entry] : all_operators()) {
    names[std::string(key.first)].emplace_back(key.second);
  }
  names[""].insert(names[""].end(), std::begin(structural), std::end(structural));
  std::ranges::sort(names[""]);
  return names;
}

}  // namespace falconet::onnx
