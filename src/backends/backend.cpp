#include "backends/backend.hpp"

#include "backends/cpu/cpu.hpp"
#include "backends/reference/reference.hpp"

namespace falconet {
namespace {

struct Maker {
  std::string_view name;
  std::unique_ptr<Backend> (*make)();
};

constexpr Maker makers[] = {
    {"cpu", [] { return make_cpu_backend(cpu::default_target()); }},
    {"reference", make_reference_backend},
};

}  // namespace

std::unique_ptr<Backend> make_backend(std::string_view name) {
  std::string names;
  for (const Maker& maker : makers) {
    if (maker.name == name) return maker.make();
    names += text("{}{}", names.empty() ? "" : ", ", maker.name);
  }
  fail(Error::Kind::invalid_argument, "there is no backend named '{}': choose from {}", name,
       names);
}

}  // namespace falconet
