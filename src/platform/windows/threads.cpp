#include "platform/threads.hpp"

#include <memory>

#include "platform/internal/stack.hpp"
#include "platform/windows/win32.hpp"

namespace falconet::platform {
namespace {

using Task = std::function<void()>;

DWORD WINAPI run_task(void* owned) {
  (*std::unique_ptr<Task>(static_cast<Task*>(owned)))();
  return 0;
}

}  // namespace

bool start_thread(Task task) {
  // The thread may outlive the application's use of this DLL, so FreeLibrary must leave it mapped.
  HMODULE own = nullptr;
  GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_PIN | GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS,
                     reinterpret_cast<const wchar_t*>(&run_task), &own);
  auto* owned = new Task(std::move(task));
  HANDLE thread = CreateThread(nullptr, least_thread_stack, run_task, owned,
                               STACK_SIZE_PARAM_IS_A_RESERVATION, nullptr);
  if (thread == nullptr) {
    delete owned;
    return false;
  }
  CloseHandle(thread);
  return true;
}

StackBounds stack_bounds() {
  ULONG_PTR lowest = 0;
  ULONG_PTR top = 0;
  GetCurrentThreadStackLimits(&lowest, &top);
  return {lowest, top - lowest};
}

void set_current_thread_name(const char* name) {
  // Not every toolchain's libraries have this function.
  using Describe = HRESULT(WINAPI*)(HANDLE, const wchar_t*);
  const FARPROC found = GetProcAddress(GetModuleHandleW(L"kernel32.dll"), "SetThreadDescription");
  if (found == nullptr) return;
  reinterpret_cast<Describe>(reinterpret_cast<void*>(found))(GetCurrentThread(),
                                                             widened(name).c_str());
}

void keep_to_fast_cores(std::span<const int> cores) {
  KAFFINITY mask = 0;
  for (const int core : cores) mask |= KAFFINITY{1} << core;
  SetThreadAffinityMask(GetCurrentThread(), mask);
}

}  // namespace falconet::platform
