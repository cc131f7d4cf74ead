#include "platform/process.hpp"

#include <mutex>
#include <set>

#include "platform/internal/environment.hpp"
#include "platform/windows/win32.hpp"

namespace falconet::platform {

const char path_list_separator = ';';

int process_id() { return static_cast<int>(GetCurrentProcessId()); }

void add_fork_handlers(const ForkHandlers& /*handlers*/) {}

const char* environment_variable(const char* name) {
  // Where the room is too little, the answer is the room that is needed.
  std::wstring value;
  for (size_t room = 0;; room = value.size()) {
    value.resize(
        GetEnvironmentVariableW(widened(name).c_str(), value.data(), static_cast<DWORD>(room)));
    if (value.size() <= room) break;
  }
  // Windows's shells unset a variable by making it empty.
  if (value.empty()) return nullptr;
  // The result must last, as that of getenv does, so each distinct value is kept for good.
  static std::mutex mutex;
  static auto& values = *new std::set<std::string>;
  const std::scoped_lock lock(mutex);
  return values.insert(narrowed(value)).first->c_str();
}

// An elevated program doesn't inherit the environment of the one that asked for it.
const char* trusted_environment_variable(const char* name) { return environment_variable(name); }

}  // namespace falconet::platform
