#pragma once

#include <algorithm>
#include <cstdint>
#include "runtime/buffer_pool.hpp"

namespace falconet {

/// Frees the part of a session's arena and buffer pool that its runs have stopped needing, as after
/// one unusually large input.
///
/// It measures the peak need over a window of consecutive runs, and trims to that when the window
/// ends. If the freed memory is soon needed again, the window grows, so that sizes that alternate
/// stop paying for fresh pages. Memory that `prepare` needed is never freed.
class MemoryTrimmer {
 public:
  /// The runs in a window, at first and at most.
  static constexpr int shortest_window = 8;
  static constexpr int longest_window = 2048;
  /// A surplus that is less than this, or than half of what is held, isn't worth giving back.
  static constexpr size_t least_surplus = size_t{1} << 20;

  /// Both must outlast it.
  MemoryTrimmer(Bytes& arena, BufferPool& pool) : arena_(arena), pool_(pool) {}

  /// Notes what an executable of the present run needs.
  void note_arena_size(size_t bytes) { arena_peak_ = std::max(arena_peak_, bytes); }

  /// Follows each run other than those of `prepare`. After one that used only prepared plans and
  /// took no new memory, it makes no allocation or system call.
  void end_run(bool used_only_prepared_plans);

  /// What the runs between these two need stays reserved.
  void start_preparing() { start_window(); }
  void finish_preparing();

  /// Frees all that isn't in use, the reserved memory included.
  void release_all();

 private:
  size_t held() const { return arena_.size() + pool_.size(); }
  void start_window();
  void trim();

  Bytes& arena_;
  BufferPool& pool_;
  size_t arena_peak_ = 0;
  size_t arena_reserved_ = 0;
  int window_ = shortest_window;
  int runs_in_window_ = 0;
  size_t held_after_last_run_ = 0;
  /// Around the last trim. The first is 0 once the memory has grown back.
  size_t held_before_trim_ = 0;
  size_t held_after_trim_ = 0;
  std::int64_t runs_since_trim_ = 0;
  /// Whether there has been a prepared run, or a `prepare`, since the last full window ended.
  bool had_prepared_run_ = false;
};

}  // namespace falconet
