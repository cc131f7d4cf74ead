#pragma once

// The reference kernels: one function for each primitive, which prepares it for a node's shapes.

#include <functional>

#include "backends/backend.hpp"
#include "base/footprint.hpp"
#include "base/pacer.hpp"

namespace falconet::reference {

/// A reference kernel that is ready to run one node. `run` holds copies of whatever it needs, since
/// it outlives the graph. It is its step's only task, so it may throw when the call is cancelled;
/// see Pacer.
struct PreparedKernel {
  std::function<void(const Buffers&)> run;
  uint64_t scratch_size = 0;
  /// See Step::table_bytes.
  size_t table_bytes = 0;
};

/// Each of these takes a node whose op has the function's name.
PreparedKernel append(const Node& node);
PreparedKernel call_out(const Node& node);
PreparedKernel conv(const Node& node);
PreparedKernel conv_transpose(const Node& node);
PreparedKernel copy(const Node& node);
PreparedKernel fft(const Node& node);
PreparedKernel gather(const Node& node);
PreparedKernel iota(const Node& node);
PreparedKernel shape_tensor(const Node& node);
PreparedKernel map(const Node& node);
PreparedKernel matmul(const Node& node);
PreparedKernel non_max_suppression(const Node& node);
PreparedKernel non_zero(const Node& node);
PreparedKernel overwrite(const Node& node);
PreparedKernel pool(const Node& node);
PreparedKernel random(const Node& node);
PreparedKernel reduce(const Node& node);
PreparedKernel reshape(const Node& node);
PreparedKernel resize(const Node& node);
PreparedKernel scan(const Node& node);
PreparedKernel scatter(const Node& node);
PreparedKernel top_k(const Node& node);

}  // namespace falconet::reference
