#include "platform/replace_file.hpp"

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>
#include <thread>

#include "base/text.hpp"

namespace falconet {
namespace {

namespace fs = std::filesystem;
using platform::FileKind;
using platform::replace_file;

class ReplaceFile : public ::testing::Test {
 protected:
  void SetUp() override { fs::create_directories(folder); }
  void TearDown() override { fs::remove_all(folder); }

  static std::string contents_of(const fs::path& path) {
    std::string contents;
    std::getline(std::ifstream(path), contents);
    return contents;
  }

  int64_t file_count() const { return std::distance(fs::directory_iterator(folder), {}); }

  const fs::path folder = fs::temp_directory_path() / text("falconet-replace-{}", getpid());
};

TEST_F(ReplaceFile, KeepsPermissionsAndLinks) {
  ASSERT_FALSE(replace_file(folder / "file", "old"));
  fs::permissions(folder / "file", fs::perms::owner_all);
  fs::create_symlink("file", folder / "link");
  ASSERT_FALSE(replace_file(folder / "link", "new"));
  EXPECT_TRUE(fs::is_symlink(folder / "link"));
  EXPECT_EQ(contents_of(folder / "file"), "new");
  EXPECT_EQ(fs::status(folder / "file").permissions(), fs::perms::owner_all);
  EXPECT_EQ(file_count(), 2);
}

TEST_F(ReplaceFile, AFailureLeavesNoDraft) {
  fs::create_directories(folder / "taken");
  EXPECT_EQ(replace_file(folder / "taken", "new"), std::errc::is_a_directory);
  EXPECT_EQ(replace_file(folder / "absent/file", "new"), std::errc::no_such_file_or_directory);
  EXPECT_EQ(file_count(), 1);
}

TEST_F(ReplaceFile, WritersSpareEachOthersDrafts) {
  const auto write = [&](char letter) {
    const std::string contents(5000, letter);
    for (int i = 0; i < 300; ++i) {
      ASSERT_FALSE(replace_file(folder / "file", contents, FileKind::cache_entry));
      ASSERT_EQ(contents_of(folder / "file").size(), contents.size());
    }
  };
  std::thread other(write, 'a');
  write('b');
  other.join();
  EXPECT_EQ(file_count(), 1);
}

}  // namespace
}  // namespace falconet
