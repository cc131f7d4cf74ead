#include "platform/linux/cgroup.hpp"

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>

#include "base/text.hpp"

namespace falconet {
namespace {

namespace fs = std::filesystem;
using platform::cgroup_cores;
using platform::cgroup_memory;

/// Lays out made-up `proc` and `sys` folders.
class Cgroup : public ::testing::Test {
 protected:
  void TearDown() override { fs::remove_all(root); }

  void write(const fs::path& path, std::string_view contents) const {
    fs::create_directories((root / path).parent_path());
    std::ofstream(root / path) << contents << '\n';
  }

  const fs::path root = fs::temp_directory_path() / text("falconet-cgroup-{}", getpid());
};

TEST_F(Cgroup, Version2TakesTheLeastOfAllAncestors) {
  write("proc/self/cgroup", "0::/pods/pod:1/job");
  write("sys/fs/cgroup/pods/pod:1/job/memory.max", "max");
  write("sys/fs/cgroup/pods/pod:1/job/cpu.max", "max 100000");
  write("sys/fs/cgroup/pods/other/memory.max", "1");
  EXPECT_EQ(cgroup_memory(root), std::nullopt);
  EXPECT_EQ(cgroup_cores(root), std::nullopt);

  write("sys/fs/cgroup/pods/memory.max", "8000000000");
  write("sys/fs/cgroup/pods/pod:1/memory.max", "5000000000");
  write("sys/fs/cgroup/pods/cpu.max", "250000 100000");
  EXPECT_EQ(cgroup_memory(root), 5'000'000'000);
  EXPECT_EQ(cgroup_cores(root), 3);
}

TEST_F(Cgroup, Version1HasAHierarchyForEachController) {
  write("proc/self/cgroup", "5:cpuset:/c\n4:memory:/a/b\n1:cpu,cpuacct:/c\n0::/");
  write("sys/fs/cgroup/memory/a/b/memory.limit_in_bytes", "9223372036854771712");
  write("sys/fs/cgroup/memory/a/memory.limit_in_bytes", "4096");
  write("sys/fs/cgroup/memory/c/memory.limit_in_bytes", "1");
  write("sys/fs/cgroup/cpu/c/cpu.cfs_quota_us", "200000");
  write("sys/fs/cgroup/cpu/c/cpu.cfs_period_us", "100000");
  EXPECT_EQ(cgroup_memory(root), 4096);
  EXPECT_EQ(cgroup_cores(root), 2);
}

TEST_F(Cgroup, AContainerSeesItsOwnGroupAtTheMount) {
  write("proc/self/cgroup", "4:memory:/docker/0123abcd");
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "8192");
  EXPECT_EQ(cgroup_memory(root), 8192);
  write("sys/fs/cgroup/memory/memory.stat", "cache 0\nhierarchical_memory_limit 4096\nrss 0");
  EXPECT_EQ(cgroup_memory(root), 4096);
}

TEST_F(Cgroup, ASystemWithoutThemHasNoLimit) { EXPECT_EQ(cgroup_memory(root), std::nullopt); }

}  // namespace
}  // namespace falconet
