#include "json/json.hpp"

namespace falconet::cli {

// Inlining this into each caller would lengthen the build, and gain nothing.
[[gnu::noinline]] Json object_of(std::initializer_list<JsonMember> members) {
  Json object = Json::object();
  for (const JsonMember& member : members) object[member.key] = std::move(member.value);
  return object;
}

std::string indented(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace);
}

std::string one_line(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace falconet::cli
