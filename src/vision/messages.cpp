#include "vision/messages.hpp"

#include <mutex>
#include <set>

namespace falconet::vision {

Log once_each(Log log) {
  if (!log) return [](std::string_view /*message*/) {};
  struct Given {
    std::mutex mutex;
    std::set<std::string> messages;

    bool is_new(std::string_view message) {
      const std::scoped_lock lock(mutex);
      return messages.emplace(message).second;
    }
  };
  return [log = std::move(log), given = std::make_shared<Given>()](std::string_view message) {
    if (given->is_new(message)) log(message);
  };
}

std::string option_name(const Options& options, std::string_view name) {
  return options.option_prefix.empty() ? text("`{}`", name)
                                       : text("{}{}", options.option_prefix, name);
}

std::string counted(size_t count, std::string_view noun) {
  return text("{} {}{}", count, noun, count == 1 ? "" : noun.ends_with('s') ? "es" : "s");
}

std::string declared_type(const TensorInfo& info) {
  if (!info.shape) return text("{} of any rank", info.dtype);
  std::string extents;
  for (const int64_t extent : *info.shape) {
    extents += (extents.empty() ? "" : ", ") + (extent < 0 ? "?" : std::to_string(extent));
  }
  return text("{} [{}]", info.dtype, extents);
}

}  // namespace falconet::vision
