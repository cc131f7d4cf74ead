#include "base/file_image.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <future>
#include <random>

#include "base/error.hpp"

namespace falconet {
namespace {

class FileImageTest : public ::testing::Test {
 protected:
  static constexpr size_t weight_offset = 12345;
  static constexpr size_t weight_size = 1 << 20;

  FileImageTest() {
    std::ranges::generate(original, [random = std::mt19937()]() mutable {
      return static_cast<std::byte>(random() | 1);
    });
    file = FileImage::copy_of(original, nullptr);
    image = FileImage::of(file);
    weight = file.slice(weight_offset, weight_size);
  }

  bool is_intact() const { return std::ranges::equal(FileImage::pinned(file).span(), original); }
  /// No byte of the original is zero, and a page that has been given back reads as zeros.
  bool is_dropped(size_t offset) const { return weight.data()[offset] == std::byte{0}; }

  std::vector<std::byte> original = std::vector<std::byte>(2 * weight_size);
  const FileImage::Restore restore = [this](std::byte* bytes) {
    std::copy_n(&original[weight_offset], weight_size, bytes);
  };
  Bytes file;
  std::shared_ptr<FileImage> image;
  Bytes weight;
};

TEST_F(FileImageTest, AnyOverlappingPinKeepsARange) {
  Bytes pin = FileImage::pinned(file.slice(0, weight_offset + 1));
  image->release(weight, restore);
  EXPECT_FALSE(is_dropped(weight_size / 2));
  pin = FileImage::pinned(file.slice(0, weight_offset));
  EXPECT_TRUE(is_dropped(weight_size / 2));
  EXPECT_TRUE(is_intact());
  EXPECT_TRUE(is_dropped(weight_size / 2));
}

TEST_F(FileImageTest, ARestoreThatFailsCanBeTriedAgain) {
  image->release(weight, [&, attempts = 0](std::byte* bytes) mutable {
    if (attempts++ == 0) fail(Error::Kind::limit, "out of memory");
    restore(bytes);
  });
  EXPECT_THROW(FileImage::pinned(weight), Error);
  EXPECT_TRUE(is_intact());
}

TEST_F(FileImageTest, ConsumingThatFailsLosesNothing) {
  for (const size_t dropped : {size_t{0}, weight_size / 2}) {
    const auto restore_dropped = [=, this](std::byte* bytes) {
      std::fill_n(bytes, weight_size, std::byte{0});
      std::copy_n(&original[weight_offset], dropped, bytes);
    };
    const auto work = [&](const FileImage::Drop& drop) {
      drop(dropped);
      fail(Error::Kind::cancelled, "the run was cancelled");
    };
    EXPECT_THROW(image->consume(FileImage::pinned(weight), restore_dropped, work), Error);
    EXPECT_EQ(is_dropped(weight_size / 4), dropped > 0);
    EXPECT_TRUE(is_intact());
  }
}

TEST_F(FileImageTest, AReaderWaitsForARangeThatIsBeingConsumed) {
  std::future<bool> reader;
  image->consume(FileImage::pinned(weight), restore, [&](const FileImage::Drop& drop) {
    drop(weight_size / 2);
    EXPECT_TRUE(is_dropped(weight_size / 4));
    reader = std::async(std::launch::async, [&] { return is_intact(); });
    EXPECT_EQ(reader.wait_for(std::chrono::milliseconds(20)), std::future_status::timeout);
  });
  EXPECT_TRUE(reader.get());
}

TEST_F(FileImageTest, ARangeThatAnotherHoldsIsNotConsumed) {
  const Bytes held = FileImage::pinned(file);
  image->consume(FileImage::pinned(weight), restore,
                 [&](const FileImage::Drop& drop) { drop(weight_size); });
  EXPECT_TRUE(std::ranges::equal(held.span(), original));
}

}  // namespace
}  // namespace falconet
