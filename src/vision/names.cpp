// The names of the enumerators in vision.hpp.

#include <algorithm>
#include <array>
#include <cctype>

#include "base/error.hpp"
#include "falconet/vision.hpp"

namespace falconet::vision {
namespace {

/// What an enum is called in messages, and its enumerators in order.
struct EnumNames {
  std::string_view noun;
  std::array<std::string_view, 9> names;
};

constexpr EnumNames names_of(PixelFormat /*any*/) {
  return {"pixel format", {"rgb", "bgr", "rgba", "bgra", "grey", "nv12", "nv21", "i420", "yuyv"}};
}
constexpr EnumNames names_of(ColourMatrix /*any*/) {
  return {"colour matrix", {"bt601", "bt709", "bt2020"}};
}
constexpr EnumNames names_of(ColourRange /*any*/) { return {"colour range", {"limited", "full"}}; }
constexpr EnumNames names_of(Task /*any*/) {
  return {"task", {"classes", "objects", "masks", "keypoints", "segments", "picture"}};
}
constexpr EnumNames names_of(Head /*any*/) {
  return {"head", {"yolov5", "yolov8", "end_to_end", "detr", "rtdetr", "ssd", "lists", "movenet"}};
}
constexpr EnumNames names_of(Fit /*any*/) { return {"fit", {"stretch", "letterbox", "crop"}}; }
constexpr EnumNames names_of(Filter /*any*/) {
  return {"filter", {"linear", "bilinear", "bicubic"}};
}

size_t index_of_name(const EnumNames& all, std::string_view name) {
  // V4L2, GStreamer and OpenCV all write NV12 and its kin in capitals.
  std::string lower(name);
  for (char& letter : lower)
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  const auto found = std::ranges::find(all.names, lower == "gray" ? "grey" : lower);
  if (found != all.names.end() && !name.empty()) return found - all.names.begin();
  std::string list;
  for (const std::string_view known : all.names) {
    if (!known.empty()) list += text("{}{}", list.empty() ? "" : ", ", known);
  }
  fail(Error::Kind::invalid_argument, "'{}' is no {}; choose from {}", name, all.noun, list);
}

std::string_view name_at(const EnumNames& all, size_t index) {
  if (index < all.names.size() && !all.names[index].empty()) return all.names[index];
  fail(Error::Kind::invalid_argument, "the number {} stands for no {}", index, all.noun);
}

}  // namespace

template <class Enum>
Enum from_name(std::string_view name) {
  return static_cast<Enum>(index_of_name(names_of(Enum()), name));
}

template <class Enum>
std::string_view to_name(Enum value) {
  return name_at(names_of(value), static_cast<size_t>(value));
}

#define FALCONET_NAME_ENUM(Enum)                                \
  template FALCONET_API Enum from_name<Enum>(std::string_view); \
  template FALCONET_API std::string_view to_name<Enum>(Enum)
FALCONET_NAME_ENUM(PixelFormat);
FALCONET_NAME_ENUM(ColourMatrix);
FALCONET_NAME_ENUM(ColourRange);
FALCONET_NAME_ENUM(Task);
FALCONET_NAME_ENUM(Head);
FALCONET_NAME_ENUM(Fit);
FALCONET_NAME_ENUM(Filter);
#undef FALCONET_NAME_ENUM

}  // namespace falconet::vision
