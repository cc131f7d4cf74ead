#pragma once

// The C API's builder, which a composition in C is given too.

#include "api/c_support.hpp"
#include "falconet/builder.h"

struct falconet_builder {
  falconet::Builder builder;
  /// A falconet_symbol is a position in this list.
  std::vector<falconet::Symbol> symbols{falconet::Symbol()};
  /// What `falconet_builder_info` last returned.
  falconet::Shape shape;

  falconet_symbol number(falconet::Symbol symbol) {
    if (!symbol) return 0;
    symbols.push_back(symbol);
    return static_cast<falconet_symbol>(symbols.size() - 1);
  }

  falconet::Symbol symbol(falconet_symbol x) const {
    falconet::expect(x >= 0 && x < std::ssize(symbols), "{} is no symbol of this builder", x);
    return symbols[x];
  }
};
