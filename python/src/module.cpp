// The extension module's entry point, and the translation of Error into falconet.Error.

#include <algorithm>
#include <array>

#include "arrays.hpp"
#include "bindings.hpp"
#include "falconet/falconet.hpp"
#include "interrupt.hpp"

namespace falconet::python {
namespace {

// In the order of Error::Kind.
constexpr std::array error_kinds{"invalid_argument", "invalid_model", "unsupported", "io", "limit",
                                 "device",           "cancelled"};

void translate_error(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::object type = attribute_of(import_module("falconet._error"), "Error");
    const char* kind = error_kinds.at(static_cast<size_t>(error.kind()));
    PyErr_SetObject(type.ptr(), call(type, nb::make_tuple(to_str(error.what()), kind)).ptr());
  }
}

}  // namespace

Error::Kind error_kind_named(std::string_view name) {
  const auto found = std::ranges::find(error_kinds, name);
  return static_cast<Error::Kind>(found != error_kinds.end() ? found - error_kinds.begin() : 0);
}

nb::str to_str(std::string_view text) {
  return nb::steal<nb::str>(
      PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace"));
}

NB_MODULE(_core, module) {
  // A daemon thread may rightly hold a session at exit, and Falconet never prints.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate_error);
  import_numpy();
  prepare_for_interrupts();
  module.attr("version") = to_str(version());
  module.def("from_dlpack", from_dlpack);
  module.def("devices", [] {
    nb::list list;
    for (const DeviceInfo& it : without_gil(devices)) {
      list.append(nb::make_tuple(to_str(it.backend), to_str(it.kind), to_str(it.description),
                                 to_str(it.unavailable)));
    }
    return list;
  });
  bind_quantise(module);
  bind_buffers(module);
  bind_model(module);
  bind_session(module);
  bind_decoder(module);
  bind_debug(module);
  bind_file_details(module);
  bind_builder(module);
  bind_custom(module);
  bind_trainer(module);
  bind_vision(module);
  bind_quantiser(module);
}

}  // namespace falconet::python
