#include "backends/cpu/target.hpp"

#include <algorithm>
#include <array>
#include <cctype>

#include "base/error.hpp"
#include "platform/cpu.hpp"
#include "platform/process.hpp"

namespace falconet::cpu {
namespace {

constexpr std::array<std::string_view, 3> isa_names{"portable", "avx2", "avx512"};

/// The most that FALCONET_ISA allows.
struct Cap {
  Isa isa = Isa::avx512;
  bool dot_products = true;
};

Cap isa_cap() {
  const char* setting = platform::environment_variable("FALCONET_ISA");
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
  const platform::CpuFeatures cpu = platform::cpu_features();
  std::vector<Target> targets;
  if (!cpu.sse4_2) return targets;
  targets.push_back({Isa::portable});
  if (!cpu.avx2 || !cpu.fma || !cpu.bmi2 || !cpu.f16c) {
    return targets;
  }
  targets.push_back({Isa::avx2});
  if (cpu.avx_vnni) targets.push_back({Isa::avx2, true});
  if (!cpu.avx512_bw || !cpu.avx512_dq || !cpu.avx512_vl) {
    return targets;
  }
  targets.push_back({Isa::avx512});
  if (cpu.avx512_vnni)
    targets.push_back({.isa = Isa::avx512, .dot_products = true, .bf16 = cpu.avx512_bf16});
  return targets;
}

#elif defined(__aarch64__)

std::string_view Target::name() const {
  return i8mm ? "neon-i8mm" : dot_products ? "neon-sdot" : "neon";
}

std::vector<Target> supported_targets() {
  const platform::CpuFeatures cpu = platform::cpu_features();
  const bool fp16 = cpu.neon_fp16;
  std::vector<Target> targets{{.fp16 = fp16}};
  if (!cpu.neon_dotprod) return targets;
  targets.push_back({.dot_products = true, .fp16 = fp16});
  if (!cpu.neon_i8mm) return targets;
  targets.push_back({.dot_products = true, .i8mm = true, .fp16 = fp16, .bf16 = cpu.neon_bf16});
  return targets;
}

#elif defined(FALCONET_ARMV7_NEON)

std::string_view Target::name() const { return "neon"; }

std::vector<Target> supported_targets() {
  if (!platform::cpu_features().neon) return {};
  return {Target{}};
}

#else

std::string_view Target::name() const { return isa_names.at(static_cast<size_t>(isa)); }

std::vector<Target> supported_targets() { return {Target{}}; }

#endif

Target default_target() {
  std::vector<Target> targets = supported_targets();
  std::erase_if(targets, [cap = isa_cap()](const Target& target) {
    return target.isa > cap.isa || (target.dot_products && !cap.dot_products);
  });
  if (targets.empty()) {
#if defined(__x86_64__)
    unsupported("the cpu backend needs SSE4.2, which this CPU lacks; use the reference backend");
#else
    unsupported(
        "this build's cpu backend needs NEON, which this CPU lacks; use the reference backend, or "
        "build with -DFALCONET_NEON=OFF");
#endif
  }
  return targets.back();
}

}  // namespace falconet::cpu
