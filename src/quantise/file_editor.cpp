#include "quantise/file_editor.hpp"

#include "base/call_context.hpp"
#include "falconet/session.hpp"

namespace falconet::quantiser {

std::vector<Tensor> constant_outputs_of(const Bytes& file) {
  const Model model = Model::from_bytes(file.span(), {.limits = limits()});
  return Session(model, {.threads = 1, .fast_math = false}).run({});
}

Bytes shared_bytes_of(Tensor tensor) {
  const auto owner = std::make_shared<Tensor>(std::move(tensor));
  return {{owner, static_cast<std::byte*>(owner->data())}, owner->byte_size()};
}

}  // namespace falconet::quantiser
