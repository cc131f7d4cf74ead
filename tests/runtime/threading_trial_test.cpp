#include "runtime/plan/threading_trial.hpp"

#include <gtest/gtest.h>

namespace falconet::testing {
namespace {

/// Gives the trial made-up times in microseconds, and returns how many of the runs were alone.
int runs_alone_among(int runs, ThreadingTrial& trial, int alone, int shared) {
  int count = 0;
  for (int run = 0; run < runs; ++run) {
    const bool is_alone = trial.runs_alone();
    count += is_alone ? 1 : 0;
    // One run in five is disturbed.
    trial.finish_run(
        std::chrono::microseconds((is_alone ? alone : shared) + (run % 5 == 0 ? 500 : 0)));
  }
  return count;
}

TEST(ThreadingTrial, FollowsWhicheverIsQuicker) {
  ThreadingTrial trial;
  EXPECT_GT(runs_alone_among(2000, trial, 50, 70), 1950);
  runs_alone_among(4000, trial, 50, 30);
  EXPECT_LT(runs_alone_among(2000, trial, 50, 30), 30);
}

TEST(ThreadingTrial, NeverRunsALongPlanAlone) {
  ThreadingTrial trial;
  EXPECT_EQ(runs_alone_among(40'000, trial, 9000, 5000), 0);
}

}  // namespace
}  // namespace falconet::testing
