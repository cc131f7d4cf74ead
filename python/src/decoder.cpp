// Binds Decoder and Generation.

#include "falconet/decoder.hpp"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arrays.hpp"
#include "bindings.hpp"
#include "interrupt.hpp"

namespace falconet::python {
namespace {

/// `source` is a Model or the bytes of a path, and `given` is the package's DecoderOptions.
void create_decoder(Decoder* self, nb::handle source, nb::handle given) {
  DecoderOptions options{.settings = path_of(given.attr("settings")),
                         .model = {.limits = limits_of(given.attr("limits")),
                                   .weight_cache = path_of(given.attr("weight_cache"))}};
  read_option(given, "session", options.session);
  read_option(given, "cache_dtype", options.cache_dtype);
  read_option(given, "context_length", options.context_length);
  read_option(given, "chunk_size", options.chunk_size);
  read_option(given, "roles", options.roles);
  read_option(given, "encoder", options.encoder);
  const auto open = [&](const auto& it) {
    new (self) Decoder(without_gil([&] { return Decoder(it, options); }));
  };
  nb::isinstance<Model>(source) ? open(nb::cast<const Model&>(source)) : open(path_of(source));
}

/// `given` is the package's GenerateOptions.
GenerateOptions generate_options_of(nb::handle given) {
  GenerateOptions options;
  read_option(given, "max_tokens", options.max_tokens);
  read_option(given, "temperature", options.temperature);
  read_option(given, "top_k", options.top_k);
  read_option(given, "top_p", options.top_p);
  read_option(given, "repetition_penalty", options.repetition_penalty);
  read_option(given, "seed", options.seed);
  read_option(given, "stop_tokens", options.stop_tokens);
  read_option(given, "suppressed_tokens", options.suppressed_tokens);
  read_option(given, "prefix", options.prefix);
  return options;
}

/// Calls `work` with the tokens of an array of int32, or with any other array as features.
template <class Work>
auto with_prompt(Decoder& self, nb::handle array, const Work& work) {
  const Tensor prompt = tensor_of(array);
  return interruptibly(self, [&] {
    return prompt.dtype() == dtype_of<Token>() ? work(prompt.values<Token>()) : work(prompt);
  });
}

Generation generate_tokens(Decoder& self, nb::handle prompt, nb::handle given) {
  const GenerateOptions options = generate_options_of(given);
  return with_prompt(self, prompt, [&](const auto& it) { return self.generate(it, options); });
}

void read_prompt(Decoder& self, nb::handle prompt) {
  with_prompt(self, prompt, [&](const auto& it) { self.read(it); });
}

nb::object logits_after(Decoder& self, nb::handle array) {
  const Tensor tokens = tensor_of(array);
  return to_array(interruptibly(self, [&] { return self.logits(tokens.values<Token>()); }));
}

}  // namespace

void bind_decoder(nb::module_& module) {
  nb::class_<Generation>(module, "Generation").def("next", [](Generation& self, Decoder& decoder) {
    return interruptibly(decoder, [&] { return self.next(); });
  });
  nb::class_<Decoder>(module, "Decoder")
      .def("__init__", create_decoder)
      .def("generate", generate_tokens)
      .def("read", read_prompt)
      .def("logits", logits_after)
      .def("history",
           [](const Decoder& self) { return without_gil([&] { return self.history(); }); })
      .def("truncate",
           [](Decoder& self, int64_t length) { without_gil([&] { self.truncate(length); }); })
      .def("reset", [](Decoder& self) { without_gil([&] { self.reset(); }); })
      .def("context_length", &Decoder::context_length)
      .def("has_encoder", &Decoder::has_encoder)
      .def("stop_tokens", &Decoder::stop_tokens)
      .def("cancel", &Decoder::cancel);
}

}  // namespace falconet::python
