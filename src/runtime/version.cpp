#include "falconet/falconet.hpp"

namespace falconet {

std::string_view version() { return FALCONET_VERSION; }

}  // namespace falconet
