#include "base/digest.hpp"

#include <gtest/gtest.h>

#include <set>

namespace falconet {
namespace {

TEST(Digest, DependsOnOrderAndBoundaries) {
  const std::set<Digest> all{Digest(),
                             Digest().mix(""),
                             Digest().mix(0),
                             Digest().mix(Digest()),
                             Digest().mix("ab").mix("c"),
                             Digest().mix("a").mix("bc"),
                             Digest().mix("c").mix("ab"),
                             Digest::unique(),
                             Digest::unique()};
  EXPECT_EQ(all.size(), 9);
  EXPECT_TRUE(all.contains(Digest().mix("ab").mix("c")));
}

}  // namespace
}  // namespace falconet
