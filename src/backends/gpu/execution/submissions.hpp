#pragma once

// Cuts a run into submissions that are short enough for a driver's watchdog. Mali's Linux driver
// kills a job after 500 ms, and amdgpu after 2 s.

#include "backends/gpu/device.hpp"
#include "ir/graph.hpp"

namespace falconet::gpu {

/// Roughly how long a node takes, in multiply-adds. It is 0 for a node whose dispatches must all be
/// in one submission.
double estimated_work(const Node& node);

/// The most work in one submission. The slowest GPUs of the device's sort take about 200 ms over
/// it.
double submission_budget(const driver::Description& device);

/// A recorded CommandList, cut wherever its work would exceed the budget. A command that exceeds it
/// alone is run as several ranges of work-groups.
class Submissions {
 public:
  /// `work` has an estimate for each command. No submission starts with a command of no work. The
  /// device must outlive this.
  Submissions(Device& device, driver::CommandList list, std::span<const double> work);

  /// Runs the list, and returns how many of its commands were completed. That is fewer than all,
  /// and no output is fetched, if the call should stop between two submissions.
  size_t run(const std::byte* const* inputs, std::byte* const* outputs);

  /// When each command last started and ended. The list must have been timed.
  std::vector<driver::Interval> times();

 private:
  Device& device_;
  std::shared_ptr<driver::Recording> recording_;
  /// For each recorded command, the one in the given list that it is all or part of.
  std::vector<size_t> sources_;
  /// For each submission, how many of the given commands are complete after it.
  std::vector<size_t> completed_;
};

}  // namespace falconet::gpu
