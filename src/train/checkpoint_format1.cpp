// The reader of checkpoint format 1, which Falconet 0.1.0 wrote. Numbers are 64 bits and
// little-endian, and each string has its length before it.
//
//   "FALCOCKP", the format's version
//   16 bytes that identify the model
//   steps, updates, accumulated steps, their total weight (float64)
//   the caller's progress record
//   the number of tensors, and for each its name, its shape as text, and its float32 bytes
//   a checksum of all that came before (16 bytes)
//
// The model's identity is skipped. It is a hash of that release's imported graph, which a later
// importer need not reproduce.

#include <array>
#include <bit>

#include "train/arguments.hpp"
#include "train/checkpoint_formats.hpp"

namespace falconet::train {
namespace {

constexpr std::string_view format1_magic = "FALCOCKP";
constexpr size_t format1_hash_size = 16;

/// Reads fields from the front of some bytes, and throws Error if they run out.
class FieldReader {
 public:
  explicit FieldReader(std::string_view rest) : rest_(rest) {}

  template <class T>
  T number() {
    std::array<char, sizeof(T)> letters{};
    bytes(sizeof(T)).copy(letters.data(), sizeof(T));
    return std::bit_cast<T>(letters);
  }

  std::string_view string() { return bytes(number<uint64_t>()); }

  std::string_view bytes(uint64_t size) {
    expect(size <= rest_.size(), "it is cut short; use an earlier one");
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }

 private:
  std::string_view rest_;
};

uint64_t scramble(uint64_t word) {
  word = (word ^ (word >> 32)) * 0x9E3779B97F4A7C15;
  word = (word ^ (word >> 29)) * 0xBF58476D1CE4E5B9;
  return word ^ (word >> 32);
}

}  // namespace

bool is_format1(std::string_view file) { return file.starts_with(format1_magic); }

std::string format1_checksum(std::string_view body) {
  std::array<uint64_t, 2> hash{};
  const auto mix = [&](uint64_t word) {
    hash[0] = scramble((hash[0] ^ word) + hash[1] + 1);
    hash[1] = scramble(hash[1] + word + 2) ^ hash[0];
  };
  mix(body.size());
  for (size_t at = 0; at < body.size(); at += sizeof(uint64_t)) {
    uint64_t word = 0;
    body.copy(reinterpret_cast<char*>(&word), sizeof word, at);
    mix(word);
  }
  return {reinterpret_cast<const char*>(hash.data()), format1_hash_size};
}

std::vector<std::string> format1_keys(const std::vector<NamedVariable>& variables) {
  std::vector<std::string> keys;
  for (const NamedVariable& it : variables) {
    keys.push_back(it.role.empty() ? it.parameter : text("{} of {}", it.role, it.parameter));
  }
  return keys;
}

ParsedCheckpoint read_format1(std::string_view file) {
  FieldReader reader(file.substr(format1_magic.size()));
  const auto version = reader.number<uint64_t>();
  // No other version starts with this magic number, so it can only be damage.
  expect(version == 1, "it is damaged (its format version is {}); use an earlier one", version);
  const size_t body = file.size() - format1_hash_size;
  expect(file.substr(body) == format1_checksum(file.substr(0, body)),
         "it is damaged or cut short; use an earlier one");

  reader.bytes(format1_hash_size);
  ParsedCheckpoint saved;
  saved.counters = {reader.number<int64_t>(), reader.number<int64_t>(), reader.number<int64_t>(),
                    reader.number<double>()};
  saved.progress = reader.string();
  for (auto count = reader.number<uint64_t>(); count > 0; --count) {
    saved.tensors.push_back(
        {std::string(reader.string()), std::string(reader.string()), reader.string()});
  }
  return saved;
}

}  // namespace falconet::train
