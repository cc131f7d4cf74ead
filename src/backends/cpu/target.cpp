#include "backends/cpu/target.hpp"

#include <sys/auxv.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdlib>

#include "base/error.hpp"

namespace falconet::cpu {
namespace {

constexpr std::array<std::string_view, 3> isa_names{"portable", "avx2", "avx512"};

/// The most that FALCONET_ISA allows.
struct Cap {
  Isa isa = Isa::avx512;
  bool dot_products = true;
};

Cap isa_cap() {
  const char* setting = std::getenv("FALCONET_ISA");
  std::string name = setting != nullptr ? setting : "";
  if (name.empty()) return {};
  for (char& letter : name)
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  constexpr std::string_view suffix = "-novnni";
  const bool is_plain = name.ends_with(suffix);
  if (is_plain) name.resize(name.size() - suffix.size());
  const auto* found = std::ranges::find(isa_names, name);
  if (found == isa_names.end()) {
    fail(Error::Kind::invalid_argument,
         "FALCONET_ISA is '{}', but must be avx512, avx512-novnni, avx2, avx2-novnni or portable, "
         "or be unset",
         setting);
  }
  const auto isa = static_cast<Isa>(found - isa_names.begin());
  return {isa, !is_plain && isa != Isa::portable};
}

}  // namespace

#if defined(__x86_64__)

std::string_view Target::name() const {
  if (dot_products) return isa == Isa::avx512 ? "avx512-vnni" : "avx2-vnni";
  return isa_names.at(static_cast<size_t>(isa));
}

std::vector<Target> supported_targets() {
  // These also check that the operating system saves the wider registers.
  std::vector<Target> targets;
  if (!__builtin_cpu_supports("sse4.2")) return targets;
  targets.push_back({Isa::portable});
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
      !__builtin_cpu_supports("bmi2") || !__builtin_cpu_supports("f16c")) {
    return targets;
  }
  targets.push_back({Isa::avx2});
  if (__builtin_cpu_supports("avxvnni")) targets.push_back({Isa::avx2, true});
  if (!__builtin_cpu_supports("avx512bw") || !__builtin_cpu_supports("avx512dq") ||
      !__builtin_cpu_supports("avx512vl")) {
    return targets;
  }
  targets.push_back({Isa::avx512});
  if (__builtin_cpu_supports("avx512vnni")) targets.push_back({Isa::avx512, true});
  return targets;
}

#else

std::string_view Target::name() const {
  return i8mm ? "neon-i8mm" : dot_products ? "neon-sdot" : "neon";
}

std::vector<Target> supported_targets() {
  const bool halves = (getauxval(AT_HWCAP) & HWCAP_ASIMDHP) != 0;
  std::vector<Target> targets{{.fp16 = halves}};
  if ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) == 0) return targets;
  targets.push_back({.dot_products = true, .fp16 = halves});
  if ((getauxval(AT_HWCAP2) & HWCAP2_I8MM) == 0) return targets;
  targets.push_back({.dot_products = true, .i8mm = true, .fp16 = halves});
  return targets;
}

#endif

Target default_target() {
  std::vector<Target> targets = supported_targets();
  std::erase_if(targets, [cap = isa_cap()](const Target& target) {
    return target.isa > cap.isa || (target.dot_products && !cap.dot_products);
  });
  if (targets.empty()) {
    unsupported("the cpu backend needs SSE4.2, which this CPU lacks; use the reference backend");
  }
  return targets.back();
}

}  // namespace falconet::cpu
