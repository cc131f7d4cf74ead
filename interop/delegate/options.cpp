#include "delegate/options.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cstdio>
#include <mutex>
#include <set>

#include "falconet/error.hpp"

namespace falconet::interop {
namespace {

/// In the order of Severity.
constexpr auto severity_names =
    std::to_array<std::string_view>({"trace", "debug", "info", "warning", "error", "fatal"});

/// One option as the application gave it.
struct Setting {
  const std::string& name;
  const std::string& value;

  [[noreturn]] void refuse(const std::string& expected) const {
    throw Error(Error::Kind::invalid_argument,
                "the option '" + name + "' is '" + value + "', but must be " + expected);
  }

  std::string in_lower_case() const {
    std::string lower = value;
    for (char& letter : lower) {
      letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    }
    return lower;
  }

  bool flag() const {
    const std::string word = in_lower_case();
    if (word != "true" && word != "1" && word != "false" && word != "0") refuse("true or false");
    return word == "true" || word == "1";
  }

  int count() const {
    int number = 0;
    const char* last = value.data() + value.size();
    const auto [end, status] = std::from_chars(value.data(), last, number);
    if (status != std::errc() || end != last || number < 0) refuse("a whole number, 0 or more");
    return number;
  }

  Severity severity() const {
    const auto found = std::ranges::find(severity_names, in_lower_case());
    if (found == severity_names.end()) refuse("trace, debug, info, warning, error or fatal");
    return static_cast<Severity>(found - severity_names.begin());
  }
};

struct EffectiveOption {
  std::string_view name;
  void (*apply)(DelegateOptions& options, const Setting& setting);
};

constexpr auto effective_options = std::to_array<EffectiveOption>({
    {"backends", [](auto& options, auto& setting) { options.session.backend = setting.value; }},
    {"number-of-threads",
     [](auto& options, auto& setting) { options.session.threads = setting.count(); }},
    {"reduce-fp32-to-fp16",
     [](auto& options, auto& setting) {
       if (setting.flag()) options.session.precision = "fp16";
     }},
    {"reduce-fp32-to-bf16",
     [](auto& options, auto& setting) {
       if (setting.flag()) options.session.precision = "bf16";
     }},
    {"enable-fast-math",
     [](auto& options, auto& setting) { options.session.fast_math = setting.flag(); }},
    {"logging-severity",
     [](auto& options, auto& setting) { options.least_severity = setting.severity(); }},
    {"disable-tflite-runtime-fallback",
     [](auto& options, auto& setting) { options.host_fallback = !setting.flag(); }},
});

constexpr std::string_view tuning_remedy = "run `falconet tune`, whose results are cached";
constexpr std::string_view caching_remedy = "GPU programs are always cached";
constexpr std::string_view profiling_remedy = "run `falconet profile`";

/// Arm NN's options that mean nothing to Falconet, each with what takes its place.
constexpr auto ignored_options = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"allow-expanded-dims", "shapes are always inferred"},
    {"cached-network-filepath", caching_remedy},
    {"counter-capture-period", profiling_remedy},
    {"debug-data", "run `falconet verify`, or `falconet run --tensor`"},
    {"dynamic-backends-path", "Falconet can't load backends that were built for Arm NN"},
    {"enable-external-profiling", profiling_remedy},
    {"enable-internal-profiling", profiling_remedy},
    {"file-only-external-profiling", profiling_remedy},
    {"gpu-enable-profiling", profiling_remedy},
    {"gpu-kernel-profiling-enabled", profiling_remedy},
    {"gpu-mlgo-tuning-file", tuning_remedy},
    {"gpu-tuning-file", tuning_remedy},
    {"gpu-tuning-level", tuning_remedy},
    {"incoming-capture-file", profiling_remedy},
    {"infer-output-shape", "shapes are always inferred"},
    {"internal-profiling-detail", profiling_remedy},
    {"memory-import", "the host's tensors are always used in place"},
    {"outgoing-capture-file", profiling_remedy},
    {"profiling-file-format", profiling_remedy},
    {"save-cached-network", caching_remedy},
    {"serialize-to-dot", "run `falconet inspect --dot`"},
    {"timeline-profiling", profiling_remedy},
});

[[noreturn]] void refuse_unknown(const std::string& name) {
  std::string known;
  for (const EffectiveOption& option : effective_options) known.append(option.name).append(", ");
  throw Error(Error::Kind::invalid_argument, "there is no option '" + name + "'. The options are " +
                                                 known + "and the others of Arm NN's delegate");
}

std::function<void(std::string_view)> log_of_notices(Severity least) {
  struct Printed {
    std::mutex mutex;
    std::set<std::string> notices;
  };
  return [least, printed = std::make_shared<Printed>()](std::string_view notice) {
    const std::scoped_lock lock(printed->mutex);
    if (printed->notices.emplace(notice).second) print_log(least, Severity::warning, notice);
  };
}

}  // namespace

void print_log(Severity least, Severity severity, std::string_view message) {
  if (severity < least) return;
  std::string line = "Falconet delegate: ";
  line.append(severity_names[static_cast<size_t>(severity)]).append(": ").append(message) += '\n';
  std::fputs(line.c_str(), stderr);
}

DelegateOptions::DelegateOptions(std::span<const std::pair<std::string, std::string>> given) {
  // These wait until every option is read, since any of them may be the severity.
  std::vector<std::string> notices;
  for (const auto& [name, value] : given) {
    const auto effective = std::ranges::find(effective_options, name, &EffectiveOption::name);
    if (effective != effective_options.end()) {
      effective->apply(*this, Setting{name, value});
      continue;
    }
    const auto ignored =
        std::ranges::find(ignored_options, name, [](const auto& option) { return option.first; });
    if (ignored == ignored_options.end()) refuse_unknown(name);
    notices.push_back("the option '" + name + "' has no effect: " + std::string(ignored->second));
  }
  session.log = log_of_notices(least_severity);
  std::ranges::for_each(notices, session.log);
}

}  // namespace falconet::interop
