#pragma once

// The results of `profile`, `verify` and `inspect`, and the functions that format them.
// docs/guides/debugging.md lists the keys of the JSON forms.

#include "falconet/debug.hpp"

namespace falconet::cli {

struct ProfileReport {
  std::string model;
  std::string backend;
  std::string precision;
  int threads = 0;
  Profile profile;
  /// Not included in the profile's times.
  Session::Planning planning;

  /// The sum of the steps' times.
  double steps_seconds() const;
};

struct InspectReport {
  Model model;
  ModelSummary summary;
  std::string precision;
  std::vector<StagePlan> stages;
  /// Why the model couldn't be planned. Empty if it could.
  std::string planning_error;

  /// The largest value of a size over the stages. It measures memory that the stages share.
  size_t largest(size_t StagePlan::* bytes) const;
  /// The sum of a size over the stages.
  size_t total(size_t StagePlan::* bytes) const;
};

/// "mismatch", "nan", "overflow" or "saturated"
std::string_view name_of(Finding::Kind kind);

std::string to_json(const ProfileReport& report);
std::string to_json(const Verification& verification);
std::string to_json(const InspectReport& report);

/// In the Trace Event Format, which Perfetto opens.
std::string to_trace(const ProfileReport& report);

/// A self-contained web page.
std::string to_html(const ProfileReport& report);

/// The graph as text, with a line for each node.
std::string to_listing(const StagePlan& stage);
std::string to_dot(const std::vector<StagePlan>& stages);

}  // namespace falconet::cli
