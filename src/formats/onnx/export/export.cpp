// Runs the phases of an export, which phases.hpp describes.

#include "formats/onnx/export/phases.hpp"

namespace falconet::onnx {

std::string export_model(const GraphForBatch& graph_for, const Interface& interface) {
  using namespace writer;
  std::array<OnnxGraph, probe_batch_sizes.size()> graphs;
  for (size_t i = 0; i < probe_batch_sizes.size(); ++i) {
    graphs[i] = write_graph(*to_onnx_layout(*graph_for(probe_batch_sizes[i])), interface);
  }
  return serialise(with_dynamic_batch(std::move(graphs)), interface);
}

}  // namespace falconet::onnx
