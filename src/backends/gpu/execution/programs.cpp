#include "backends/gpu/execution/programs.hpp"

#include <algorithm>

#include "backends/compile_failure.hpp"
#include "base/call_context.hpp"
#include "base/parallel.hpp"

namespace falconet::gpu {

bool compile_programs(std::span<const Dispatch> dispatches, Device& device, int threads) {
  std::vector<ProgramSource> sources;
  std::vector<ProgramSource> missing;
  std::set<Digest> listed;
  for (const Dispatch& dispatch : dispatches) {
    const ProgramSource& source = sources.emplace_back(dispatch.source(device));
    if (device.find_compiled(source.key) == nullptr && listed.insert(source.key).second)
      missing.push_back(source);
  }
  // Programs differ a hundredfold in their time, so each thread takes the next one as it is free.
  std::atomic<size_t> next = 0;
  for_each_share(threads, std::min<int64_t>(threads, std::ssize(missing)), [&](int64_t, int64_t) {
    for (size_t i = next++; i < missing.size() && !should_stop(); i = next++)
      device.compile(missing[i]);
  });
  for (size_t i = 0; i < dispatches.size(); ++i) {
    if (dispatches[i].obstacle(device.compile(sources[i]))) return false;
  }
  return true;
}

LoweredPartition lower_until_compiled(const std::function<LoweredPartition()>& lower) {
  // An attempt lasts until the next is made, which therefore finds its weights uploaded.
  for (LoweredPartition attempt = lower();; attempt = lower()) {
    const DispatchBuilder& builder = *attempt.builder;
    if (!builder.failures.empty()) {
      std::vector<const Node*> nodes;
      for (const Dispatch& dispatch : attempt.dispatches) {
        if (builder.failures.contains(dispatch.node)) nodes.push_back(dispatch.node);
      }
      const std::string message = text("{}: {}; update the driver, or use 'cpu'",
                                       builder.device.name, builder.failures.at(nodes.front()));
      throw CompileFailure({Error::Kind::device, message}, std::move(nodes));
    }
    if (compile_programs(attempt.dispatches, builder.device, builder.context.threads))
      return attempt;
  }
}

}  // namespace falconet::gpu
