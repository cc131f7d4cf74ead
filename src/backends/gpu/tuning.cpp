#include "backends/gpu/tuning.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "backends/gpu/execution/programs.hpp"
#include "backends/gpu/execution/submissions.hpp"
#include "base/call_context.hpp"
#include "base/cores.hpp"
#include "platform/paths.hpp"

namespace falconet::gpu {
namespace {

/// The seconds that a dispatch takes with its inputs all zero. `launch` must have been called.
double time_dispatch(const Dispatch& dispatch, Device& device) {
  std::vector<BufferSlice> storages;
  driver::Command command{
      &dispatch.program(device), {}, dispatch.parameters, dispatch.groups, dispatch.threads};
  for (const Operand& it : dispatch.operands) {
    storages.push_back(it.storage ? *it.storage
                                  : device.upload(Bytes::zeros(it.value.type().byte_size())));
    command.bindings.push_back(storages.back().range());
  }
  const auto time = [&](size_t repeats, int rounds) {
    Submissions submissions(
        device,
        {.commands = std::vector(repeats, command), .grid_width = device.description.limits.groups},
        std::vector(repeats, dispatch.work));
    double best = HUGE_VAL;
    while (rounds-- > 0) {
      const auto start = std::chrono::steady_clock::now();
      submissions.run(nullptr, nullptr);
      throw_if_stopped();
      best = std::min(
          best, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    }
    return best / static_cast<double>(repeats);
  };
  // A submission costs more than a short dispatch does, so the dispatch is repeated within one
  // submission until that lasts about this many seconds.
  constexpr double enough = 0.005;
  const double once = time(1, 2);
  return once > 4 * enough ? once
                           : time(static_cast<size_t>(std::clamp(enough / once, 1.0, 100.0)), 3);
}

}  // namespace

VariantSelector stored_variant_selector(const Device& device) {
  return [&device](const Dispatch&, const Digest& tuning_key, std::span<const Variant> variants) {
    const auto found =
        std::ranges::find(variants, device.cache.read(tuning_key).value_or(""), &Variant::name);
    return found != variants.end() ? static_cast<size_t>(found - variants.begin()) : 0;
  };
}

VariantSelector timing_variant_selector(Device& device,
                                        std::function<void(std::string_view)> report) {
  return [&device, report = std::move(report), tuned = std::set<Digest>()](
             const Dispatch& dispatch, const Digest& tuning_key,
             std::span<const Variant> variants) mutable {
    if (!tuned.insert(tuning_key).second)
      return stored_variant_selector(device)(dispatch, tuning_key, variants);
    std::vector<Dispatch> trials(variants.size(), dispatch);
    for (size_t i = 0; i < variants.size(); ++i) variants[i].apply(trials[i]);
    compile_programs(trials, device, Cores::of_this_process().default_threads());
    std::vector<double> times;
    for (const Dispatch& trial : trials) {
      const bool can_run = !trial.obstacle(device.compile(trial.source(device)));
      times.push_back(can_run ? time_dispatch(trial, device) : HUGE_VAL);
    }
    const auto refused = std::ranges::count(times, HUGE_VAL);
    if (refused == std::ssize(times)) return size_t{0};
    // The default's program probably serves other nodes too, which saves compiling. So the default
    // stays unless another variant wins by more than the noise.
    size_t best = std::ranges::min_element(times) - times.begin();
    if (times[best] > 0.97 * times[0]) best = 0;
    if (!device.cache.write(tuning_key, variants[best].name)) {
      fail(Error::Kind::io,
           "tuning can't be stored in '{}'; set FALCONET_CACHE to a folder that you can write",
           to_utf8(device.cache.folder()));
    }
    if (report) {
      report(text("{} '{}': {:.3f} ms, from {:.3f}{}, as {}", dispatch.name,
                  dispatch.origins.empty() ? "" : dispatch.origins.front(), times[best] * 1e3,
                  *std::ranges::find_if(times, [](double it) { return it < HUGE_VAL; }) * 1e3,
                  refused > 0 ? text(" (the driver refused {} of the variants)", refused) : "",
                  variants[best].name));
    }
    return best;
  };
}

double measure_peak(Device& device) {
  constexpr int iterations = 1024;
  constexpr int chains = 8;
  const int threads = std::min(device.description.limits.threads, 128);
  Graph graph(evaluate);
  // Launch ever more work-groups, until they keep the device busy for some milliseconds.
  for (int64_t groups = 64;; groups *= 4) {
    Dispatch dispatch("peak", {"peak"}, {});
    dispatch.set("iterations", iterations);
    dispatch.define("CHAINS", chains);
    dispatch.write_result(graph.temporary({DType::float32, {groups * threads}}), DType::float32);
    dispatch.launch(groups, threads);
    const double seconds = time_dispatch(dispatch, device);
    if (seconds > 0.005 || groups >= 1 << 16)
      return 8.0 * chains * iterations * threads * static_cast<double>(groups) / seconds;
  }
}

}  // namespace falconet::gpu
