#include "formats/custom_operators.hpp"

#include <mutex>

namespace falconet {
namespace {

struct CustomOperatorTable {
  std::mutex mutex;
  /// Shared, so that an application's functions are neither copied nor destroyed under the lock.
  std::map<std::string, std::shared_ptr<const CustomOperator>> definitions;
};

CustomOperatorTable& custom_operator_table() {
  // Never destroyed, since another thread may be opening a model while the process exits.
  static auto& table = *new CustomOperatorTable;
  return table;
}

}  // namespace

void set_custom_operator(const std::string& name, CustomOperator definition) {
  auto shared =
      definition ? std::make_shared<const CustomOperator>(std::move(definition)) : nullptr;
  auto& [mutex, definitions] = custom_operator_table();
  const std::scoped_lock lock(mutex);
  definitions[name].swap(shared);
  if (!definitions[name]) definitions.erase(name);
}

void check_declared_type(size_t position, DType given, DType declared) {
  require(given == declared, "the custom operator gave result {} as {}, but the file declares {}",
          position, given, declared);
}

CustomOperator find_custom_operator(const std::string& name) {
  auto& [mutex, definitions] = custom_operator_table();
  const std::scoped_lock lock(mutex);
  const auto found = definitions.find(name);
  if (found == definitions.end()) return nullptr;
  return [shared = found->second](CustomLayer layer) { return (*shared)(std::move(layer)); };
}

}  // namespace falconet
