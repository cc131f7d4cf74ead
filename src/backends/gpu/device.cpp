#include "backends/gpu/device.hpp"

#include "base/sizes.hpp"
#include "platform/process.hpp"

namespace falconet::gpu {
namespace {

/// The size of each buffer that small requests share.
constexpr size_t block_size = 2 << 20;

/// Queued constants are sent once they have this many bytes, which bounds the memory that they and
/// their staging take on the host.
constexpr size_t upload_batch_size = 32 << 20;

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
  for (auto& entry : programs_) std::ignore = entry.second.compiled.program.release();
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
  } catch (const std::bad_alloc& error) {
    fail(Error::Kind::limit, "{} ({}) ran out of memory ({}); use smaller inputs, fp16, or 'cpu'",
         name, description.name, error.what());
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

BufferSlice Device::import_registered(const driver::Import& memory) {
  check_process();
  try {
    return {adopt(driver_->import_registered(memory)), 0, memory.size};
  } catch (const std::exception& error) {
    unsupported("{}", error.what());
  }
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

BufferSlice Device::upload(Bytes bytes) {
  BufferSlice storage = allocate_from(constants_, bytes.size());
  std::unique_lock lock(uploads_mutex_);
  queued_bytes_ += bytes.size();
  uploads_.push_back({storage.buffer, storage.offset, std::move(bytes)});
  const bool is_full = queued_bytes_ >= upload_batch_size;
  lock.unlock();
  if (is_full) finish_uploads();
  return storage;
}

void Device::finish_uploads() {
  check_process();
  const std::scoped_lock lock(uploads_mutex_);
  driver::CommandList list;
  std::vector<const std::byte*> sources;
  std::vector<std::shared_ptr<const driver::Buffer>> targets;
  for (const Upload& upload : uploads_) {
    auto target = upload.buffer.lock();
    if (!target || upload.bytes.size() == 0) continue;
    list.inputs.push_back({target.get(), upload.offset, upload.bytes.size()});
    sources.push_back(upload.bytes.data());
    targets.push_back(std::move(target));
  }
  // If this fails the queue is kept, since another session may share those constants.
  if (!sources.empty()) run_once(list, sources.data());
  uploads_.clear();
  queued_bytes_ = 0;
}

void Device::run_once(const driver::CommandList& list, const std::byte* const* inputs,
                      std::byte* const* outputs) {
  call([&] {
    const auto recording = driver_->record(list);
    recording->submit(0, inputs, outputs);
    recording->wait(0, outputs);
  });
}

const CompiledProgram& Device::compile(const ProgramSource& source) {
  check_process();
  std::unique_lock table_lock(mutex_);
  ProgramEntry& entry = programs_[source.key];
  table_lock.unlock();
  const std::scoped_lock lock(entry.mutex);
  if (!entry.is_done) {
    entry.compiled = load_or_compile(source);
    entry.is_done = true;
  }
  return entry.compiled;
}

const CompiledProgram* Device::find_compiled(const Digest& key) {
  check_process();
  const std::scoped_lock lock(mutex_);
  const auto found = programs_.find(key);
  return found != programs_.end() && found->second.is_done ? &found->second.compiled : nullptr;
}

CompiledProgram Device::load_or_compile(const ProgramSource& source) {
  if (const auto saved = cache.read(source.key)) {
    try {
      return {driver_->load(*saved, source.bindings), {}};
    } catch (const std::exception&) {
      // A driver may reject a binary that an older version of it made. The program is then compiled
      // again from source.
    }
  }
  const std::string code = source.text();
  CompiledProgram compiled;
  try {
    compiled.program = driver_->compile(code, source.bindings);
    ++programs_compiled_;
    if (!cache.folder().empty()) cache.write(source.key, compiled.program->save());
  } catch (const std::exception& error) {
    // Some drivers report a kernel that is too much for their compiler as a lack of memory, so that
    // counts as a refusal too. A program that only can't be saved is still good.
    if (!compiled.program) compiled.refusal = error.what();
  }
  return compiled;
}

std::shared_ptr<driver::Recording> Device::record(const driver::CommandList& list) {
  finish_uploads();
  return adopt(call([&] { return driver_->record(list); }));
}

}  // namespace falconet::gpu
