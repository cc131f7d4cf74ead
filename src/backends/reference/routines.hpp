#pragma once

#include <functional>

#include "backends/backend.hpp"
#include "base/footprint.hpp"
#include "base/pacer.hpp"

namespace falconet::reference {

/// The work of one node. `run` holds copies of what it needs, since it outlives the graph.
/// It is its step's one task, so it throws when its call is cancelled; see Pacer.
struct Routine {
  std::function<void(const Buffers&)> run;
  size_t scratch_size = 0;
  /// See Step::table_bytes.
  size_t table_bytes = 0;
};

/// Each takes a node whose op has that name.
Routine conv(const Node& node);
Routine conv_transpose(const Node& node);
Routine copy(const Node& node);
Routine fft(const Node& node);
Routine gather(const Node& node);
Routine iota(const Node& node);
Routine map(const Node& node);
Routine matmul(const Node& node);
Routine non_max_suppression(const Node& node);
Routine non_zero(const Node& node);
Routine pool(const Node& node);
Routine random(const Node& node);
Routine reduce(const Node& node);
Routine reshape(const Node& node);
Routine resize(const Node& node);
Routine scan(const Node& node);
Routine scatter(const Node& node);
Routine top_k(const Node& node);

}  // namespace falconet::reference
