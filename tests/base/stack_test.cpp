#include <gtest/gtest.h>
#include <pthread.h>

#include <future>

#include "base/call_context.hpp"
#include "base/error.hpp"
#include "platform/threads.hpp"

namespace falconet {
namespace {

/// Goes `levels` deeper, with 32 KB of stack for each, and returns the depth that it reached.
[[gnu::noinline]] int nest(int depth, int levels) {
  check_nesting(depth);
  volatile int* frame = static_cast<int*>(__builtin_alloca(32 << 10));
  *frame = levels == 0 ? depth : nest(depth + 1, levels - 1);
  return *frame;
}

std::string outcome_of_nesting(size_t stack_size) {
  const auto run = [](void* outcome) -> void* {
    try {
      *static_cast<std::string*>(outcome) = std::to_string(nest(0, 100));
    } catch (const Error& error) {
      *static_cast<std::string*>(outcome) = error.what();
    }
    return nullptr;
  };
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, stack_size);
  pthread_t thread{};
  std::string outcome;
  if (pthread_create(&thread, &attributes, run, &outcome) == 0) pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
  return outcome;
}

TEST(Stack, NestingThatWouldOverflowItIsAnError) {
  EXPECT_EQ(outcome_of_nesting(8 << 20), "100");
  EXPECT_NE(outcome_of_nesting(1 << 20).find("stack is too small"), std::string::npos);
}

TEST(Stack, AStartedThreadHasALargeOne) {
  const auto left = std::make_shared<std::promise<size_t>>();
  std::future<size_t> answer = left->get_future();
  ASSERT_TRUE(platform::start_thread([left] { left->set_value(platform::stack_left()); }));
  const size_t bytes = answer.get();
  EXPECT_GT(bytes, platform::least_thread_stack / 2);
  EXPECT_NE(bytes, SIZE_MAX);
}

}  // namespace
}  // namespace falconet
