#include "random_inputs.hpp"

#include <algorithm>

#include "elements.hpp"
#include "inputs.hpp"
#include "message.hpp"

namespace falconet::cli {
namespace {

bool takes_any_bytes(const TensorInfo& info) {
  return info.quantisation || info.dtype == DType::int8 || info.dtype == DType::uint8;
}

Tensor blank_tensor(const TensorInfo& info, Shape shape) {
  Tensor tensor(info.dtype, std::move(shape));
  if (!takes_any_bytes(info) && !is_floating(tensor.dtype())) {
    assign(tensor, std::vector<float>(tensor.size(), 1), std::nullopt);
  }
  return tensor;
}

}  // namespace

Tensor random_tensor(const TensorInfo& info, Shape shape, std::minstd_rand& generator) {
  Tensor tensor = blank_tensor(info, std::move(shape));
  if (takes_any_bytes(info)) {
    std::generate_n(static_cast<uint8_t*>(tensor.data()), tensor.byte_size(),
                    [&] { return generator() >> 8; });
  } else if (is_floating(tensor.dtype())) {
    std::vector<float> values(tensor.size());
    std::uniform_real_distribution<float> unit;
    std::ranges::generate(values, [&] { return unit(generator); });
    assign(tensor, values, std::nullopt);
  }
  return tensor;
}

std::vector<Tensor> given_or_random_inputs(const InputPorts& ports, const Options& options) {
  std::vector<Tensor> inputs = read_inputs(ports, options);
  std::minstd_rand generator;
  for (size_t i = 0; i < ports.size(); ++i) {
    if (inputs[i]) continue;
    const InputPort& port = ports[i];
    inputs[i] = random_tensor(port.info, smallest_shape(port), generator);
    if (has_open_dimensions(port)) {
      notice(concat("input '", port.info.name, "' is taken as ", describe(inputs[i].shape()),
                    "; --shape sets its open dimensions"));
    }
  }
  return inputs;
}

std::vector<Tensor> given_or_blank_inputs(const InputPorts& ports, const Options& options) {
  std::vector<Tensor> inputs = read_inputs(ports, options);
  for (size_t i = 0; i < ports.size(); ++i) {
    if (!inputs[i]) inputs[i] = blank_tensor(ports[i].info, smallest_shape(ports[i]));
  }
  return inputs;
}

}  // namespace falconet::cli
