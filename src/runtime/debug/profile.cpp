// `profile`: times each step of a session over many runs.

#include <algorithm>
#include <limits>

#include "falconet/debug.hpp"
#include "runtime/debug/peaks.hpp"
#include "runtime/session.hpp"

namespace falconet {
namespace {

using Clock = std::chrono::steady_clock;

// Bounds on the runs where the caller leaves their number open.
constexpr int fewest_runs = 5;
constexpr int most_runs = 2000;
constexpr auto time_to_take = std::chrono::seconds(1);
// The runs end early rather than keep more events than this, which is about 100 MB.
constexpr size_t most_events = 4'000'000;
// The machine counts as busy if a typical run's steps exceed their least times by both of these.
// Steps of microseconds vary by a larger share on an idle machine, but by no such time in all.
constexpr double busy_excess_share = 0.25;
constexpr double busy_excess_seconds = 5e-4;

double seconds_of(Clock::duration time) { return std::chrono::duration<double>(time).count(); }

double median_of(std::vector<double> numbers) {
  const auto middle = numbers.begin() + std::ssize(numbers) / 2;
  std::ranges::nth_element(numbers, middle);
  return *middle;
}

/// Observes a session's runs.
class Profiler {
 public:
  explicit Profiler(Executor& executor) : executor_(executor) {
    executor.workspace.times_parts = true;
  }

  /// Calls `run`, which runs the session once.
  void record(const std::function<void()>& run) {
    executor_.observer = [this](const Plan& plan, std::span<std::byte* const>) { enter(plan); };
    executor_.workspace.observer = [this](const StepRun& step) { add(step); };
    runs_.emplace_back().reserve(runs_.size() > 1 ? runs_.front().size() : 0);
    start_ = Clock::now();
    try {
      run();
    } catch (...) {
      detach();
      throw;
    }
    events_ += runs_.back().size();
    detach();
  }

  bool is_full() const { return events_ > most_events; }

  Profile finish() {
    Profile profile{.runs = static_cast<int>(runs_.size())};
    std::vector<double> totals;
    for (const std::vector<ProfileEvent>& run : runs_) {
      double& total = totals.emplace_back();
      for (const ProfileEvent& event : run) total += event.seconds;
    }
    profile.timeline = runs_[std::ranges::min_element(totals) - totals.begin()];
    const std::vector<double> least = least_times(profile.timeline);
    // Steps that this run didn't call, as in a branch that the state chooses, are left out.
    std::map<size_t, size_t> positions;
    for (ProfileEvent& event : profile.timeline) {
      const size_t row = event.step;
      const auto [position, is_new] = positions.try_emplace(row, profile.steps.size());
      if (is_new) profile.steps.push_back(step_of(rows_[row], least[row]));
      event.step = position->second;
      ProfileStep& step = profile.steps[event.step];
      ++step.calls;
      step.flops += 2 * static_cast<double>(rows_[row].multiply_adds);
      step.bytes += static_cast<double>(rows_[row].bytes);
    }
    double best = 0;
    for (const ProfileStep& step : profile.steps) best += step.seconds;
    profile.was_busy =
        median_of(totals) - best > std::max(busy_excess_share * best, busy_excess_seconds);
    profile.peak_bytes_per_second = measure_peak_bytes(executor_.workspace);
    return profile;
  }

 private:
  struct RowTotal {
    int64_t calls = 0;
    double seconds = 0;
  };

  std::vector<RowTotal> totals_by_row(const std::vector<ProfileEvent>& run) const {
    std::vector<RowTotal> totals(rows_.size());
    for (const ProfileEvent& event : run) {
      ++totals[event.step].calls;
      totals[event.step].seconds += event.seconds;
    }
    return totals;
  }

  /// Each row's least time, among the runs that called it as often as `shown` did.
  std::vector<double> least_times(const std::vector<ProfileEvent>& shown) const {
    const std::vector<RowTotal> wanted = totals_by_row(shown);
    std::vector<double> least(rows_.size(), std::numeric_limits<double>::infinity());
    for (const std::vector<ProfileEvent>& run : runs_) {
      for (size_t row = 0; const RowTotal& total : totals_by_row(run)) {
        if (total.calls == wanted[row].calls) least[row] = std::min(least[row], total.seconds);
        ++row;
      }
    }
    return least;
  }

  void detach() {
    executor_.observer = nullptr;
    executor_.workspace.observer = nullptr;
  }

  /// A plan's rows are consecutive: one for each step, followed by one for each of its parts.
  void enter(const Plan& plan) {
    const auto [first, is_new] = first_rows_.try_emplace(plan.number, rows_.size());
    next_row_ = first->second;
    if (!is_new) return;
    for (const StepInfo& step : plan.executable.steps()) {
      if (step.parts.empty()) {
        rows_.push_back(step);
        continue;
      }
      rows_.push_back({.name = text("transfers and waiting for {}", step.backend_name()),
                       .type = step.type,
                       .bytes = step.bytes});
      rows_.insert(rows_.end(), step.parts.begin(), step.parts.end());
    }
  }

  /// Records a step. A GPU step's own row gets the time that its dispatches don't account for.
  void add(const StepRun& run) {
    const double start = seconds_of(run.start - start_);
    std::chrono::nanoseconds rest = run.duration;
    for (const PartTime& part : run.part_times) rest -= part.duration;
    runs_.back().push_back({next_row_++, start, std::max(seconds_of(rest), 0.0)});
    for (const PartTime& part : run.part_times) {
      runs_.back().push_back(
          {next_row_++, start + seconds_of(part.start), seconds_of(part.duration)});
    }
  }

  ProfileStep step_of(const StepInfo& row, double seconds) {
    ProfileStep step{.layers = {row.origins.begin(), row.origins.end()},
                     .backend = std::string(row.backend_name()),
                     .kernel = row.name,
                     .dtype = row.type.dtype,
                     .shape = row.type.shape,
                     .seconds = seconds};
    if (row.multiply_adds == 0) return step;
    const auto [peak, is_new] = peaks_.try_emplace({step.backend, row.operands});
    if (is_new) peak->second = measure_peak_flops(row.backend, row.operands, executor_.workspace);
    step.peak_flops_per_second = peak->second;
    return step;
  }

  Executor& executor_;
  /// These are copies, since a loop may push a plan out of the cache while the run goes on.
  std::vector<StepInfo> rows_;
  std::map<std::uint64_t, size_t> first_rows_;
  size_t next_row_ = 0;
  Clock::time_point start_;
  /// Each run's events, whose steps are positions in `rows_`.
  std::vector<std::vector<ProfileEvent>> runs_;
  size_t events_ = 0;
  std::map<std::pair<std::string, DType>, double> peaks_;
};

Profile profile_runs(Session::Impl& session, const std::vector<Tensor>& inputs, int runs) {
  if (session.executor.planner.start_describing_steps()) session.executor.plans.clear();
  session.prepare(inputs);
  SessionState::Checkpoint checkpoint(session.state);
  std::vector<Tensor> outputs(session.returned.infos.size());
  const std::function<void()> run = [&] { session.run(inputs, outputs); };
  Profiler profiler(session.executor);
  std::vector<double> unprofiled;
  const Clock::time_point begin = Clock::now();
  const auto wants_more = [&] {
    const int64_t done = std::ssize(unprofiled);
    if (runs > 0) return done < runs;
    return done < fewest_runs || (done < most_runs && Clock::now() - begin < time_to_take);
  };
  // The two kinds alternate, so that a change in the machine's speed affects both alike.
  while (wants_more() && !profiler.is_full()) {
    profiler.record(run);
    checkpoint.restore();
    const Clock::time_point start = Clock::now();
    run();
    unprofiled.push_back(seconds_of(Clock::now() - start));
    checkpoint.restore();
  }
  Profile profile = profiler.finish();
  profile.unprofiled_seconds = median_of(unprofiled);
  return profile;
}

}  // namespace

Profile profile(Session& session, const std::vector<Tensor>& inputs, int runs) {
  constexpr int most_asked = 1'000'000;
  if (runs < 0 || runs > most_asked) {
    fail(Error::Kind::invalid_argument,
         "{} runs are asked for; give 1 to {}, or 0 for about a second's worth", runs, most_asked);
  }
  Profile result;
  with_session_locked(session.impl(), [&] { result = profile_runs(session.impl(), inputs, runs); });
  return result;
}

}  // namespace falconet
