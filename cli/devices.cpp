// `falconet devices` and `falconet tune`.

#include <iomanip>

#include "commands.hpp"
#include "message.hpp"
#include "random_inputs.hpp"

namespace falconet::cli {

void list_devices() {
  for (const DeviceInfo& it : devices()) {
    std::string line = it.description.empty() ? "" : concat(it.kind, ": ", it.description);
    if (!it.unavailable.empty())
      line += concat(line.empty() ? "" : "; ", "unavailable: ", it.unavailable);
    print(concat(std::left, std::setw(10), it.backend, " ", line));
  }
}

void tune(const Options& options) {
  const Model model = open_model(options);
  SessionOptions session = session_options(model, options);
  size_t layers = 0;
  session.log = [&](std::string_view line) {
    ++layers;
    print(line);
  };
  falconet::tune(model, given_or_random_inputs(InputPorts(model, options), options), session);
  print(concat("Tuned ", counted(layers, "layer"), "."));
}

}  // namespace falconet::cli
