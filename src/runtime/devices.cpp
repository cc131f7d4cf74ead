#include "backends/devices.hpp"

#include "runtime/session.hpp"

namespace falconet {

std::vector<DeviceInfo> devices() { return with_memory_errors(describe_devices); }

void tune(const Model& model, const std::vector<Tensor>& inputs, const SessionOptions& options) {
  const CallContext context(model.impl()->budget,
                            {.seconds = options.timeout, .cancel_flag = options.cancel_flag});
  with_memory_errors([&] {
    Session::Impl session(model, options, Placement::for_tuning(options));
    session.start();
    session.prepare(inputs);
  });
}

}  // namespace falconet
