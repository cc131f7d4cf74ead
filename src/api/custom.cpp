// Registering custom operators, and loading libraries of them.

#include "falconet/custom.hpp"

#include "api/builder.hpp"
#include "api/c_support.hpp"
#include "formats/custom_operators.hpp"
#include "ops/callback.hpp"
#include "platform/paths.hpp"
#include "platform/shared_library.hpp"

namespace falconet {
namespace {

/// Counts this thread's registrations, which shows whether a library has made any.
thread_local int64_t registrations = 0;

void define_operator(const std::string& name, CustomOperator definition) {
  expect(!name.empty(), "a custom operator needs a name");
  set_custom_operator(name, std::move(definition));
  ++registrations;
}

}  // namespace

void register_composition(const std::string& name, Composition composition) {
  expect(composition != nullptr, "the custom operator '{}' needs a composition", name);
  define_operator(name,
                  [shared = std::make_shared<const Composition>(std::move(composition))](
                      CustomLayer layer) -> Translation {
                    return [shared, layer = std::move(layer)](const Operands& operands) {
                      return Builder::Impl::compose(*shared, layer, operands);
                    };
                  });
}

void register_callback(const std::string& name, Callback callback) {
  expect(callback.compute != nullptr, "the custom operator '{}' needs a `compute` function", name);
  define_operator(name,
                  [shared = std::make_shared<const Callback>(std::move(callback))](
                      CustomLayer layer) -> Translation {
                    auto code =
                        std::make_shared<const ops::BoundCallback>(shared, std::move(layer));
                    return [code](const Operands& operands) {
                      return ops::call_out(operands.graph, code, operands.inputs);
                    };
                  });
}

void unregister_operator(const std::string& name) { set_custom_operator(name, nullptr); }

void load_operators(const std::filesystem::path& library) {
  const std::string name = to_utf8(library);
  expect(!name.empty(), "the path of a library of operators is empty");
  const auto loaded = platform::SharedLibrary::at_path(library);
  if (!loaded.is_loaded()) {
    fail(Error::Kind::io, "can't load the library of operators '{}': {}", name, loaded.error());
  }
  const auto entry_point =
      reinterpret_cast<falconet_status (*)()>(loaded.symbol("falconet_register_operators"));
  expect(entry_point != nullptr,
         "'{}' is no library of operators: it doesn't export `falconet_register_operators`, which "
         "<falconet/custom.h> declares",
         name);
  const int64_t before = registrations;
  ops::call_application(text("registering the operators of '{}'", name).c_str(),
                        [&] { call_c(entry_point); });
  expect(registrations != before,
         "'{}' registered no operators; if it should have, link it to the shared libfalconet, "
         "rather than to a copy of its own",
         name);
}

}  // namespace falconet
