#pragma once

#include <stdexcept>
#include <string>

#include "falconet/export.h"

namespace falconet {

/// What every Falconet call throws. `what()` names the cause and, where there is one, the remedy.
class FALCONET_API Error : public std::runtime_error {
 public:
  /// Later releases may add kinds.
  enum class Kind {
    invalid_argument,  ///< The caller's tensors, names or options don't suit the model.
    invalid_model,     ///< The model is damaged or contradicts itself.
    unsupported,       ///< The model is valid, but needs something that Falconet lacks.
    io,                ///< A file can't be read or written.
    limit,             ///< Memory ran out, or a documented limit was passed.
    device,            ///< A GPU was lost, or its driver failed. A new Session opens it again.
    cancelled,         ///< The call was cancelled, or ran out of time.
  };

  Error(Kind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  Error(const Error&) = default;
  Error& operator=(const Error&) = default;
  ~Error() override;

  Kind kind() const noexcept { return kind_; }

 private:
  Kind kind_;
};

}  // namespace falconet
