#include "backends/gpu/device.hpp"

#include "base/sizes.hpp"
#include "platform/process.hpp"

namespace falconet::gpu {
namespace {

/// The size of each buffer that small requests share.
constexpr size_t block_size = 2 << 20;

size_t padded(size_t size) { return round_up(static_cast<int64_t>(size), driver::alignment); }

}  // namespace

Device::Device(std::string name, Language language, driver::Description description,
               std::unique_ptr<driver::Device> driver)
    : name(std::move(name)),
      language(language),
      description(std::move(description)),
      cache(text("{}, {}", this->description.name, this->description.build)),
      process_(platform::process_id()),
      driver_(std::move(driver)) {}

Device::~Device() {
  if (platform::process_id() == process_) return;
  // A forked child lacks the driver's threads, and would wait for them for ever.
  for (auto& entry : programs_) std::ignore = entry.second.release();
  std::ignore = driver_.release();
}

template <class T>
std::shared_ptr<T> Device::adopt(std::unique_ptr<T> object) {
  return {object.release(), [device = shared_from_this()](T* it) mutable {
            if (platform::process_id() == device->process_) delete it;
            device.reset();  // A weak pointer would keep this function, and so the device.
          }};
}

bool Device::is_usable() const { return !has_failed_ && platform::process_id() == process_; }

void Device::check_process() const {
  if (platform::process_id() == process_) return;
  fail(Error::Kind::device,
       "{} was opened before this process was forked, and GPU drivers don't survive that; start "
       "the process afresh (in Python, with the 'spawn' method), or use 'cpu'",
       name);
}

void Device::report_failure() {
  try {
    throw;
  } catch (const Error&) {
    throw;
  } catch (const std::bad_alloc&) {
    fail(Error::Kind::limit, "{} ({}) ran out of memory; use smaller inputs, fp16, or 'cpu'", name,
         description.name);
  } catch (const std::exception& error) {
    has_failed_ = true;
    fail(Error::Kind::device, "{} ({}) failed: {}; make a new session, or use 'cpu'", name,
         description.name, error.what());
  }
}

BufferSlice Device::allocate(size_t size) {
  size = padded(size);
  return {adopt(call([&] { return driver_->allocate(size); })), 0, size};
}

std::optional<BufferSlice> Device::import(std::span<std::byte> memory) {
  auto buffer = call([&] { return driver_->import(memory); });
  if (!buffer) return std::nullopt;
  return BufferSlice{adopt(std::move(buffer)), 0, memory.size()};
}

BufferSlice Device::allocate_from(SharedBlock& block, size_t size) {
  size = padded(size);
  if (size > block_size / 4) return allocate(size);
  const std::scoped_lock lock(mutex_);
  BufferSlice storage{block.buffer.lock(), block.used, size};
  if (!storage.buffer || block.used + size > block_size) {
    storage = {allocate(block_size).buffer, 0, size};
    block.buffer = storage.buffer;
  }
  block.used = storage.offset + size;
  return storage;
}

BufferSlice Device::upload(std::span<const std::byte> bytes) {
  BufferSlice storage = allocate_from(constants_, bytes.size());
  const std::byte* const source = bytes.data();
  run_once({.inputs = {{storage.buffer.get(), storage.offset, bytes.size()}}}, &source);
  return storage;
}

void Device::run_once(const driver::CommandList& list, const std::byte* const* inputs,
                      std::byte* const* outputs) {
  call([&] { driver_->record(list)->run(inputs, outputs); });
}

const driver::Program& Device::program(const Digest& key, int bindings,
                                       const std::function<std::string()>& source) {
  check_process();
  const std::scoped_lock lock(mutex_);
  std::unique_ptr<driver::Program>& program = programs_[key];
  if (program) return *program;
  if (const auto saved = cache.read(key)) {
    try {
      return *(program = driver_->load(*saved, bindings));
    } catch (const std::exception&) {
      // A driver may reject a binary that an older version of it made. The program is then compiled
      // again from source.
    }
  }
  call([&] {
    program = driver_->compile(source(), bindings);
    ++programs_compiled_;
    if (!cache.folder().empty()) cache.write(key, program->save());
  });
  return *program;
}

std::shared_ptr<driver::Recording> Device::record(const driver::CommandList& list) {
  return adopt(call([&] { return driver_->record(list); }));
}

}  // namespace falconet::gpu
