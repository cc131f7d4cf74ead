#include "train/checkpoint.hpp"

#include <bit>

#include "train/arguments.hpp"
#include "train/atomic_file.hpp"

namespace falconet::train {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view checkpoint_magic = "FALCOCKP";
constexpr uint64_t checkpoint_version = 1;

template <class T>
void put(std::string& file, const T& item) {
  file.append(reinterpret_cast<const char*>(&item), sizeof item);
}

void put_text(std::string& file, std::string_view letters) {
  put(file, uint64_t{letters.size()});
  file += letters;
}

std::string_view letters_of(const Bytes& bytes) { return {bytes.as<char>(), bytes.size()}; }

class CheckpointReader {
 public:
  explicit CheckpointReader(std::string_view rest) : rest_(rest) {}

  template <class T>
  T get() {
    std::array<char, sizeof(T)> bytes{};
    take(sizeof(T)).copy(bytes.data(), sizeof(T));
    return std::bit_cast<T>(bytes);
  }

  std::string_view get_text() { return take(get<uint64_t>()); }

  std::string_view take(size_t size) {
    expect(size <= rest_.size(), "it is cut short; use an earlier one");
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }

 private:
  std::string_view rest_;
};

std::string restore(std::string_view file, const Digest& model, TrainingState& state) {
  expect(file.starts_with(checkpoint_magic), "it isn't a Falconet checkpoint");
  CheckpointReader reader(file.substr(checkpoint_magic.size()));
  if (const auto version = reader.get<uint64_t>(); version != checkpoint_version) {
    unsupported("it has format version {}, but this Falconet reads version {}", version,
                checkpoint_version);
  }
  const size_t body = file.size() - sizeof(Digest);
  expect(CheckpointReader(file.substr(body)).get<Digest>() == Digest().mix(file.substr(0, body)),
         "it is damaged or cut short; use an earlier one");

  const auto saved_model = reader.get<Digest>();
  const auto counters = reader.get<Counters>();
  const std::string_view progress = reader.get_text();
  constexpr int64_t most_steps = int64_t{1} << 62;
  expect(counters.updates >= 0 && counters.accumulated >= 0 && counters.updates <= counters.steps &&
             counters.accumulated <= counters.steps && counters.steps < most_steps &&
             counters.accumulated_weight >= 0,
         "its count of steps is damaged; use an earlier one");

  constexpr std::string_view remedy =
      "give the model, and the options for what trains and for the optimiser, that it was made "
      "with";
  const auto count = reader.get<uint64_t>();
  expect(count == state.variables.size(), "it holds {} tensors, but this trainer has {}; {}", count,
         state.variables.size(), remedy);
  std::vector<std::string_view> contents;
  for (const auto& [name, variable] : state.variables) {
    const std::string_view saved_name = reader.get_text();
    const std::string_view shape = reader.get_text();
    contents.push_back(reader.get_text());
    expect(saved_name == name && shape == to_text(variable.type().shape) &&
               contents.back().size() == variable.type().byte_size(),
           "it holds '{}' {} where this trainer has '{}' {}; {}", saved_name, shape, name,
           variable.type().shape, remedy);
  }
  expect(saved_model == model, "it is of a model with other layers or other frozen weights; {}",
         remedy);

  std::string record(progress);
  for (size_t i = 0; i < contents.size(); ++i) {
    state.variables[i].variable.assign(reinterpret_cast<const std::byte*>(contents[i].data()));
  }
  state.counters = counters;
  return record;
}

}  // namespace

void save_checkpoint(const std::filesystem::path& path, const Digest& model,
                     const TrainingState& state, std::string_view progress) {
  std::string file(checkpoint_magic);
  size_t size = 256 + progress.size();
  for (const auto& [name, variable] : state.variables)
    size += 256 + name.size() + variable.type().byte_size();
  file.reserve(size);
  put(file, checkpoint_version);
  put(file, model);
  put(file, state.counters);
  put_text(file, progress);
  put(file, uint64_t{state.variables.size()});
  for (const auto& [name, variable] : state.variables) {
    put_text(file, name);
    put_text(file, to_text(variable.type().shape));
    put_text(file, letters_of(variable.read()));
  }
  put(file, Digest().mix(file));
  write_atomically(path, file);
}

std::string load_checkpoint(const std::filesystem::path& path, const Digest& model,
                            TrainingState& state) {
  const Bytes file = Bytes::read_file(path);
  try {
    return restore(letters_of(file), model, state);
  } catch (const Error& error) {
    fail(error.kind(), "can't continue from '{}': {}", path.string(), error.what());
  }
}

}  // namespace falconet::train
