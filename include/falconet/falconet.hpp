#pragma once

// Falconet's whole C++ API.

#include "falconet/accuracy.hpp"
#include "falconet/buffers.hpp"
#include "falconet/builder.hpp"
#include "falconet/custom.hpp"
#include "falconet/debug.hpp"
#include "falconet/decoder.hpp"
#include "falconet/devices.hpp"
#include "falconet/error.hpp"
#include "falconet/join.hpp"
#include "falconet/model.hpp"
#include "falconet/quantiser.hpp"
#include "falconet/session.hpp"
#include "falconet/tensor.hpp"
#include "falconet/trainer.hpp"
#include "falconet/vision.hpp"

namespace falconet {

/// The library's version, such as "0.1.0".
FALCONET_API std::string_view version();

}  // namespace falconet
