#include "formats/onnx/export/steps.hpp"

namespace falconet::onnx {

std::string export_model(const GraphForBatch& graph_for, const Interface& interface) {
  using namespace writer;
  std::array<Draft, batches.size()> drafts;
  for (size_t i = 0; i < batches.size(); ++i) {
    drafts[i] = draft_of(*arrange(*graph_for(batches[i])), interface);
  }
  return serialise(open_batch(std::move(drafts)), interface);
}

}  // namespace falconet::onnx
