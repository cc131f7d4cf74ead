#include "message.hpp"

#include <iostream>
#include <mutex>
#include <set>

#include "visible_text.hpp"

namespace falconet::cli {

namespace {

/// Escapes all control characters in `text`, except those within occurrences of `separator`.
std::string visible_between(std::string_view separator, std::string_view text) {
  std::string result;
  for (size_t end = 0; (end = text.find(separator)) != std::string_view::npos;) {
    result += concat(visible(text.substr(0, end)), separator);
    text.remove_prefix(end + separator.size());
  }
  return result + visible(text);
}

}  // namespace

void print(std::string_view line) { std::cout << visible(line) << '\n'; }

void print_lines(std::string_view lines) { std::cout << visible_between("\n", lines) << '\n'; }

void print_json(std::string_view json) { std::cout << visible_json(json) << '\n'; }

void notice(std::string_view message) {
  std::cerr << "falconet: " << visible_between("\n  ", message) << '\n';
}

void notice_once(std::string_view message) {
  static std::mutex mutex;
  static std::set<std::string> given;
  const std::scoped_lock lock(mutex);
  if (given.emplace(message).second) notice(message);
}

std::string describe(const Shape& shape) {
  std::string list;
  for (const int64_t extent : shape) {
    if (!list.empty()) list += ", ";
    list += extent < 0 ? "?" : std::to_string(extent);
  }
  return concat("[", list, "]");
}

std::string describe(const Tensor& tensor) {
  return concat(name_of(tensor.dtype()), " ", describe(tensor.shape()));
}

std::string describe(const TensorInfo& info) {
  std::string type =
      concat(name_of(info.dtype), " ", info.shape ? describe(*info.shape) : "of any rank");
  if (!info.quantisation) return type;
  const auto& [scales, zero_points, axis] = *info.quantisation;
  if (scales.size() != 1) return concat(type, ", ", scales.size(), " scales along axis ", axis);
  return concat(type, ", scale ", scales[0], ", zero point ", zero_points.at(0));
}

std::string counted(size_t count, std::string_view noun) {
  return concat(count, " ", noun, count == 1 ? "" : "s");
}

std::string list_of(const std::vector<std::string>& items) {
  constexpr size_t sample_size = 3;
  const size_t listed = items.size() <= short_list_size ? items.size() : sample_size;
  std::string list;
  for (size_t i = 0; i < listed; ++i) list += concat(i == 0 ? "" : ", ", items[i]);
  return listed == items.size() ? list : concat(list, " and ", items.size() - listed, " more");
}

}  // namespace falconet::cli
