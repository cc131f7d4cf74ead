#include "platform/errors.hpp"

namespace falconet::platform {

std::string message_of(const std::error_code& error) { return error.message(); }

}  // namespace falconet::platform
