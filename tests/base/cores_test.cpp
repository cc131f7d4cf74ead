#include "base/cores.hpp"

#include <gmock/gmock.h>
#include <unistd.h>

#include <fstream>

#include "base/text.hpp"
#include "platform/linux/core_speeds.hpp"

namespace falconet {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using Numbers = std::vector<int64_t>;

/// Reads a made-up chip. A number that is 0 or left out has no file, as for a core that is offline.
Cores chip(const Numbers& capacities, const Numbers& frequencies = {}, int quota = 64,
           int first_allowed = 0) {
  const fs::path folder = fs::temp_directory_path() / text("falconet-cores-{}", getpid());
  const auto write = [&](const Numbers& numbers, const char* name) {
    for (size_t core = 0; core < numbers.size(); ++core) {
      fs::create_directories(folder / text("cpu{}/cpufreq", core));
      if (numbers[core] != 0)
        std::ofstream(folder / text("cpu{}", core) / name) << numbers[core] << '\n';
    }
  };
  write(capacities, "cpu_capacity");
  write(frequencies, "cpufreq/cpuinfo_max_freq");
  const auto count = static_cast<int>(std::max(capacities.size(), frequencies.size()));
  const Numbers speeds = platform::read_core_speeds(folder, count);
  fs::remove_all(folder);
  std::vector<platform::Core> allowed;
  for (int core = first_allowed; core < count; ++core) allowed.push_back({core, speeds[core]});
  return {allowed, quota};
}

const Numbers four_and_four{414, 414, 414, 414, 1024, 1024, 1006, 1006};

TEST(Cores, LittleOnesAreLeftOut) {
  const Cores cores = chip(four_and_four);
  EXPECT_THAT(cores.fast(), ElementsAre(4, 5, 6, 7));
  EXPECT_EQ(cores.default_threads(), 4);
  EXPECT_EQ(cores.usable(), 8);
}

/// Some clusters, each as its number of cores and their speed.
Numbers clusters(std::initializer_list<std::pair<int, int64_t>> all) {
  Numbers speeds;
  for (const auto& [count, speed] : all) speeds.insert(speeds.end(), count, speed);
  return speeds;
}

TEST(Cores, EfficiencyCoresThatHelpAreUsed) {
  // Two fast cores with two threads each, and eight efficient ones.
  const Cores laptop = chip({}, clusters({{4, 4400000}, {8, 3300000}}));
  EXPECT_EQ(laptop.default_threads(), 12);
  EXPECT_THAT(laptop.fast(), ElementsAre(0, 1, 2, 3));
  EXPECT_GT(laptop.shares_for(12), 12);
  EXPECT_EQ(chip({}, clusters({{4, 4400000}, {8, 3300000}}), 6).default_threads(), 6);
  EXPECT_EQ(chip(clusters({{16, 1024}, {4, 640}})).default_threads(), 20);
  // Each is slow, but together they nearly match the fast ones.
  EXPECT_EQ(chip(clusters({{2, 1024}, {6, 330}})).default_threads(), 8);
}

TEST(Cores, AFewVerySlowOnesBesideEfficiencyCoresAreLeftOut) {
  EXPECT_EQ(chip({}, clusters({{12, 4800000}, {8, 3800000}, {2, 2500000}})).default_threads(), 20);
}

TEST(Cores, MiddleOnesCountAsFast) {
  EXPECT_THAT(chip({325, 325, 350, 350, 870, 870, 870, 1024}).fast(), ElementsAre(7, 4, 5, 6));
}

TEST(Cores, FrequenciesDecideWhereCapacitiesDont) {
  const Numbers frequencies{1416000, 1416000, 1416000, 1416000, 1800000, 1800000};
  EXPECT_THAT(chip({}, frequencies).fast(), ElementsAre(4, 5));
  EXPECT_THAT(chip(Numbers(6, 1024), frequencies).fast(), ElementsAre(4, 5));
  EXPECT_THAT(chip({1024, 1024, 400, 400, 400, 400}, frequencies).fast(), ElementsAre(0, 1));
}

TEST(Cores, LikeOnesAreAllFast) {
  EXPECT_EQ(chip(Numbers(4, 1024)).default_threads(), 4);
  EXPECT_EQ(chip({}, {4700000, 4900000, 4700000, 4700000}).default_threads(), 4);
  EXPECT_EQ(chip(Numbers(4, 0)).default_threads(), 4);
  EXPECT_EQ(chip({1024, 0, 1024, 1024}).default_threads(), 4);
  EXPECT_EQ(chip(Numbers(4, 0)).shares_for(4), 4);
}

TEST(Cores, AffinityAndQuotaBind) {
  EXPECT_EQ(chip(four_and_four, {}, 2).default_threads(), 2);
  EXPECT_EQ(chip(four_and_four, {}, 64, 6).default_threads(), 2);
  EXPECT_EQ(chip({1024, 1024, 400, 400, 400}, {}, 64, 2).default_threads(), 3);
}

TEST(Cores, ASlowOneGetsAShareThatItFinishesInTime) {
  const Cores cores = chip(four_and_four);
  EXPECT_EQ(cores.shares_for(1), 1);
  EXPECT_EQ(cores.shares_for(4), 4);
  for (const int threads : {5, 6, 8, 20}) {
    const double whole_step = 1 / (4 * 1024.0 + (std::min(threads, 8) - 4) * 414.0);
    EXPECT_LE(1.0 / cores.shares_for(threads) / 414, whole_step) << threads;
  }
}

}  // namespace
}  // namespace falconet
