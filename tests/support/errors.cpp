#include "support/errors.hpp"

#include "falconet/error.hpp"

namespace falconet::testing {

std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

}  // namespace falconet::testing
