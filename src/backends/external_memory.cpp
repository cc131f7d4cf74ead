#include "backends/external_memory.hpp"

#include <utility>

#include "base/error.hpp"
#include "platform/errors.hpp"

namespace falconet {
namespace {

void check_synchronised(const std::error_code& error) {
  if (!error) return;
  fail(Error::Kind::device, "a dma-buf's driver refused the CPU's access (DMA_BUF_IOCTL_SYNC): {}",
       platform::message_of(error));
}

}  // namespace

HostAccess::HostAccess(const ExternalMemory& memory, bool writes)
    : dma_buf_(memory.kind == ExternalMemory::Kind::dma_buf ? memory.shared.get() : nullptr),
      writes_(writes) {
  if (dma_buf_ != nullptr) check_synchronised(dma_buf_->begin_access(writes_));
}

HostAccess::~HostAccess() {
  if (dma_buf_ != nullptr) std::ignore = dma_buf_->end_access(writes_);
}

void HostAccess::end() {
  if (const auto* dma_buf = std::exchange(dma_buf_, nullptr)) {
    check_synchronised(dma_buf->end_access(writes_));
  }
}

}  // namespace falconet
