#include "base/thread_pool.hpp"

#include <gtest/gtest.h>

#include <atomic>
#include <cfenv>
#include <thread>

#include "base/cores.hpp"

namespace falconet {
namespace {

TEST(ThreadTeam, DoesEachTaskOnceBesideOtherTeams) {
  const auto work = [] {
    ThreadTeam team(3);
    for (int64_t tasks = 1; tasks < 200; ++tasks) {
      const ThreadTeam::RunScope run(team);
      std::vector<std::atomic<int>> counts(tasks);
      const std::vector<std::byte> upcoming(tasks % 3 * 10'000);
      team.for_each(
          tasks, [&](int64_t task, int thread) { counts[task] += thread < 3 ? 1 : 100; }, upcoming);
      for (const auto& count : counts) ASSERT_EQ(count, 1);
    }
  };
  const std::jthread other(work);
  work();
}

TEST(ThreadTeam, AThreadThatIsHeldUpKeepsOnlyTheTaskThatItHasBegun) {
  if (Cores::of_this_process().usable() < 2) GTEST_SKIP() << "It needs two cores.";
  constexpr int tasks = 16;
  ThreadTeam team(2);
  const ThreadTeam::RunScope run(team);
  std::atomic<int> done_by_worker{0};
  team.for_each(tasks, [&](int64_t /*task*/, int thread) {
    if (thread != 0) ++done_by_worker;
    while (done_by_worker < tasks - 1 && thread == 0) std::this_thread::yield();
  });
  EXPECT_EQ(done_by_worker, tasks - 1);
}

TEST(ThreadTeam, FlushesDenormalsOnlyDuringARun) {
  const volatile float tiny = 1e-39F;
  const auto is_flushed = [&] { return tiny * 2 == 0; };
  ThreadTeam team(1);
  std::fesetround(FE_UPWARD);
  {
    const ThreadTeam::RunScope run(team);
    EXPECT_TRUE(is_flushed());
  }
  EXPECT_FALSE(is_flushed());
  const volatile float one = 1;
  EXPECT_GT(one + 1e-10F, one);
  std::fesetround(FE_TONEAREST);
}

}  // namespace
}  // namespace falconet
