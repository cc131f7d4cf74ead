#pragma once

#include <atomic>
#include <mutex>
#include <set>
#include <string>
#include <vector>

namespace falconet {

/// What a model's translations and passes find doubtful in its file. They run while a session
/// plans, on any thread, so the model keeps one list and each session passes on what it hasn't seen
/// yet.
class Notices {
 public:
  /// Only the first message about each subject is kept.
  void add(std::string subject, std::string message) {
    const std::scoped_lock lock(mutex_);
    if (!subjects_.insert(std::move(subject)).second) return;
    messages_.push_back(std::move(message));
    count_ = messages_.size();
  }

  /// Appends the messages after the first `seen`, and advances that. Every run calls this, so it
  /// takes no lock unless there is news.
  void collect(size_t& seen, std::vector<std::string>& into) const {
    if (count_ == seen) return;
    const std::scoped_lock lock(mutex_);
    for (; seen < messages_.size(); ++seen) into.push_back(messages_[seen]);
  }

 private:
  mutable std::mutex mutex_;
  std::set<std::string> subjects_;
  std::vector<std::string> messages_;
  std::atomic<size_t> count_ = 0;
};

}  // namespace falconet
